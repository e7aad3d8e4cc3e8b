"""Put into every Python that runs under Wine, which lacks a socket query that Trio makes as it starts."""

import sys


class _MendTrio:
    def find_spec(self, name, path, target=None):
        if name == "trio.abc":  # By now Trio's core is imported, and no loop has started.
            io = sys.modules["trio._core._io_windows"]
            base_socket = io._get_underlying_socket
            io._get_underlying_socket = lambda socket, *, which=None: base_socket(socket)


sys.meta_path.insert(0, _MendTrio())
