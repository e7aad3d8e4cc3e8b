"""The daemon's outside: the home's lock, transports, dispatch, start-up and shutdown."""

from eyrie_trio import imports


def serve(*, shared: bool = False) -> int:
    """`eyrie serve`. Returns the exit code."""
    with imports.uncollected():
        import trio

        from eyrie_trio.server.stdio import serve_stdio

    return trio.run(serve_stdio, shared)
