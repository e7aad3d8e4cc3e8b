"""Serve the scripts in a directory. Prints the port, and runs until stdin closes."""

import argparse
import fcntl
import socket
import struct
import sys
import threading
from pathlib import Path

from .server import MockModel

SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1


def bring_loopback_up():
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--new-namespace", action="store_true", help="bring loopback up first")
    options = parser.parse_args()
    if options.new_namespace:
        bring_loopback_up()
    server = MockModel(options.directory)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()


main()
