"""What SQLite does, counted in the steps of its virtual machine, which no load on the computer changes."""

from contextlib import contextmanager


@contextmanager
def counting_steps(db):
    """Gives a list that grows by one with each step."""
    steps = []
    db.connection.set_progress_handler(lambda: bool(steps.append(1)), 1)
    try:
        yield steps
    finally:
        db.connection.set_progress_handler(None)
