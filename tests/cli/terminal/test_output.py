import queue
from contextlib import redirect_stderr

from eyrie_trio.cli.terminal import output
from tests.cli.shell import PATIENCE_SECONDS


def test_slow_work_shows_how_far_it_has_come_and_then_erases_that(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    written = queue.SimpleQueue()

    with redirect_stderr(output.TerminalStandIn(written.put)), output.working("Importing", lambda: "1 of 2"):
        assert "Importing: 1 of 2" in written.get(timeout=PATIENCE_SECONDS)

    rest = [written.get() for _ in range(written.qsize())]
    assert rest[-1] == output.ERASE_LINE
