"""The `eyrie` command. Apart from `serve`, it is a client of the public protocol like any other."""

import io
import os
import sys
from contextlib import suppress

from eyrie_trio import imports


def main() -> None:
    # An app waits for `serve` to start, so it pays for neither click, rich nor the client.
    if sys.argv[1:] in (["serve"], ["serve", "--shared"]):
        from eyrie_trio.server import serve

        sys.exit(serve(shared="--shared" in sys.argv))

    with imports.uncollected():
        from eyrie_trio import host
        from eyrie_trio.cli.app import eyrie

    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed, as by `<&-`.
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115 (it stays open for good)
    # The locale may lack a character that an agent used.
    for stream, errors in ((sys.stdout, "replace"), (sys.stderr, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=host.OUTPUT_ENCODING, errors=errors)
    host.allow_escape_codes()
    try:
        eyrie(prog_name="eyrie")
    except SystemExit as ending:
        with suppress(OSError):  # A short command would spend a thirtieth of its time on Python's clean-up.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(int(ending.code or 0))
        raise
