"""The `eyrie` command. Apart from `serve`, it is a client of the public protocol like any other."""

import io
import os
import sys


def main() -> None:
    # An app waits for `serve` to start, so it pays for neither click, rich nor the client.
    if sys.argv[1:] in (["serve"], ["serve", "--shared"]):
        from eyrie_trio.server import serve

        sys.exit(serve(shared="--shared" in sys.argv))

    from eyrie_trio.cli.app import eyrie

    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed, as by `<&-`.
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115 (it stays open for good)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The locale may lack a character that an agent used.
    eyrie(prog_name="eyrie")
