"""The daemon as a process: its home, its clients' connections, its methods, its start and its end."""

from eyrie_trio import imports


def serve(*, shared: bool = False) -> int:
    """Runs `eyrie serve`, and returns the exit code."""
    with imports.uncollected():
        import trio

        from eyrie_trio.server.relay import serve_stdio

    return trio.run(serve_stdio, shared)
