"""A filesystem that really fills up: a tmpfs in a mount namespace of its own."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.daemon import EYRIE, Daemon, bare_environment


class SmallDisk:
    """The home is on it. `view` is where this process sees it."""

    def __init__(self, folder, holder_pid):
        self._folder, self._mount = folder, folder / "disk"
        self.view = Path(f"/proc/{holder_pid}/root{self._mount}")
        user = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
        self._enter = [shutil.which("nsenter"), f"--target={holder_pid}", "--mount", *user, "--"]

    def daemon(self):
        env = {**bare_environment(self._folder), "EYRIE_HOME": str(self._mount / "home")}
        return Daemon([*self._enter, EYRIE, "serve"], env)

    def fill(self, leaving=0):
        with (self.view / "filler").open("ab", buffering=0) as filler:
            with suppress(OSError):
                while True:
                    filler.write(bytes(2**20))
            filler.truncate(filler.tell() - leaving)

    def empty(self):
        (self.view / "filler").unlink()

    @property
    def free_bytes(self):
        return shutil.disk_usage(self.view).free

    def make_read_only(self, name):
        """Permissions would not stop root."""
        path = self._mount / name
        subprocess.run([*self._enter, "mount", "--bind", "-o", "ro", path, path], check=True)


@contextmanager
def small_disk(folder, size):
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("this system has no mount namespaces")
    (folder / "disk").mkdir()
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    script = f"mount -t tmpfs -o size={size} tmpfs disk && echo mounted && exec cat"
    argv = ["unshare", "--mount", *user, "sh", "-c", script]
    with subprocess.Popen(argv, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this system does not allow a private tmpfs")
        yield SmallDisk(folder, holder.pid)
