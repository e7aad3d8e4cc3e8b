"""Serve the scripts in a directory. Prints the port, and runs until stdin closes."""

import argparse
import sys
import threading
from pathlib import Path

from . import loopback
from .server import MockModel


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--new-namespace", action="store_true", help="bring loopback up first")
    options = parser.parse_args()
    if options.new_namespace:
        loopback.bring_up()
    server = MockModel(options.directory)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()


main()
