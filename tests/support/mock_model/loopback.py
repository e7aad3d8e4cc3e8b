"""A new network namespace's loopback is down."""

import socket
import struct

SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1


def bring_up():
    import fcntl  # Windows has none, and no namespaces.

    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
