"""The `eyrie` command. Apart from `serve`, it is a client of the public protocol like any other."""

import sys


def main() -> None:
    # An app waits for `serve` to start, so it pays for neither click, rich nor the client.
    if sys.argv[1:] in (["serve"], ["serve", "--shared"]):
        from eyrie_trio.server import serve

        sys.exit(serve(shared="--shared" in sys.argv))

    from eyrie_trio.cli.app import eyrie

    eyrie(prog_name="eyrie")
