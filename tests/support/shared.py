"""A throwaway home's shared daemon, which is nobody's child and so has to be found and ended."""

from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.support.daemon import Daemon, bare_environment, eventually


class SharedHome(ExitStack):
    """`folder` is the user's home directory. Leaving the block ends its clients and its daemon."""

    def __init__(self, folder):
        super().__init__()
        self.env = bare_environment(folder)
        self.path = Path(self.env["EYRIE_HOME"])
        self.work = folder / "work"
        self.work.mkdir(parents=True)
        self._folder = folder
        self.callback(self._stop_daemons)

    def relay(self, **env):
        return self.enter_context(Daemon.at(self._folder, "--shared", **env))

    def plain(self):
        return self.enter_context(Daemon.at(self._folder))

    def daemons(self):
        """Its living daemons, as `psutil.Process` objects."""
        return [process for process in psutil.process_iter() if self._is_daemon(process)]

    def _is_daemon(self, process):
        try:
            is_shared = "eyrie_trio.server.shared" in process.cmdline()
            return is_shared and process.environ().get("EYRIE_HOME") == str(self.path)
        except (psutil.Error, OSError):  # Wine's error for a process that is ending is not psutil's.
            return False

    def _stop_daemons(self):
        for daemon in self.daemons():
            with suppress(psutil.NoSuchProcess):
                daemon.terminate()
        eventually(lambda: not self.daemons())
