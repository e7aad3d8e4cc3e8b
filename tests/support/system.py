"""What a test's own processes need from the system that they run on."""

import os
import sys
import sysconfig
from pathlib import Path

IS_WINDOWS = sys.platform == "win32"
EYRIE = str(Path(sysconfig.get_path("scripts"), "eyrie.exe" if IS_WINDOWS else "eyrie"))
SYSTEM_PATH = os.path.expandvars(r"%SYSTEMROOT%\System32") if IS_WINDOWS else "/usr/bin:/bin"
if _git_folder := os.environ.get("EYRIE_TEST_GIT_FOLDER"):  # `tools/check-git` sets it.
    SYSTEM_PATH = _git_folder + os.pathsep + SYSTEM_PATH


def folder_in_memory():
    """Returns a folder whose files never reach a disk, if there is a roomy one in which programs may run."""
    if sys.platform != "linux" or not os.access("/dev/shm", os.W_OK):
        return None
    disk = os.statvfs("/dev/shm")
    is_usable = disk.f_bavail * disk.f_frsize > 4 * 2**30 and not disk.f_flag & os.ST_NOEXEC
    return "/dev/shm" if is_usable else None


def user_environment(home):
    """The least that a program needs, for a user whose folder is `home`."""
    env = {"PATH": SYSTEM_PATH, "HOME": str(home)}
    if IS_WINDOWS:
        env |= {"USERPROFILE": str(home)}
        env |= {name: os.environ[name] for name in ("SYSTEMROOT", "TEMP")}
    return env


def may_skip(test_id):
    """With EYRIE_NO_SKIPS=1 a skip is a failure, so that CI cannot pass by running less.

    On Windows that holds only for the tests which are its own, since Linux has run the others.
    """
    return os.environ.get("EYRIE_NO_SKIPS") != "1" or (
        IS_WINDOWS and not test_id.startswith("tests/windows/")
    )
