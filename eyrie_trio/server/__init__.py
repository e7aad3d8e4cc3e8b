"""The daemon's outside: the home's lock, transports, dispatch, start-up and shutdown."""


def serve(*, shared: bool = False) -> int:
    """`eyrie serve`. Returns the exit code."""
    from eyrie_trio.server.sidecar import run_sidecar

    return run_sidecar()
