"""Finding and starting programs and daemons, and ending programs with the commands that they are running."""

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
import msvcrt
import os
import subprocess
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from ctypes.wintypes import DWORD, LARGE_INTEGER
from functools import partial
from pathlib import Path, PurePath
from typing import Final

import trio

from eyrie_trio.host._windows import api
from eyrie_trio.host._windows.connections import PipeStream, connected_pair
from eyrie_trio.host._windows.shims import is_batch_file, read_shim
from eyrie_trio.host.common import AGENT_TAG_VARIABLE, FileLock, ProcessTree, open_tagged

_CREATE_SUSPENDED: Final = 0x4
_KILL_SECONDS_MAX: Final = 2.0
_POLL_SECONDS: Final = 0.03

_APPEND_DATA: Final = 0x4
_READ_ATTRIBUTES: Final = 0x80
_SHARE_ALL: Final = 0x7
_OPEN_ALWAYS: Final = 4

_SUFFIXES: Final = (".exe", ".com", ".cmd", ".bat")
_SHIM_CHARACTERS_MAX: Final = 2**16
_SHIMS_MAX: Final = 4  # Yarn's leads to another.

_PROCESS_LIST: Final = 3
_EXTENDED_LIMITS: Final = 9
_KILL_ON_CLOSE: Final = 0x2000
_PIDS_MAX: Final = 4096  # At one look.


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("times", LARGE_INTEGER * 2),
        ("flags", DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", DWORD),
        ("affinity", ctypes.c_size_t),
        ("scheduling", DWORD * 2),
    )


class _ExtendedLimits(ctypes.Structure):
    _fields_ = (("basic", _BasicLimits), ("io", LARGE_INTEGER * 6), ("memory", ctypes.c_size_t * 4))


class _ProcessList(ctypes.Structure):
    _fields_ = (("assigned", DWORD), ("listed", DWORD), ("pids", ctypes.c_size_t * _PIDS_MAX))


class _JobObject:
    """Holds a process and all that it starts. They die when this process does.

    Nothing may leave the object: Git Bash and Node have every child leave one that allows it.
    """

    def __init__(self) -> None:
        self._handle = api.create_job(None, None)
        self._limit(_KILL_ON_CLOSE)

    def adopt(self, suspended_pid: int) -> None:
        """Takes in a process that has not run yet, and lets it run."""
        process = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, suspended_pid)
        try:
            api.assign_to_job(self._handle, process)
            if status := api.resume_process(process):
                raise OSError(f"It could not be resumed (status {status & 0xFFFFFFFF:#x})")
        finally:
            _winapi.CloseHandle(process)

    def pids(self) -> list[int]:
        if not self._handle:  # Windows would answer for the job object that we are in.
            return []
        found = _ProcessList()
        with suppress(OSError):  # There are more than fit.
            api.query_job(self._handle, _PROCESS_LIST, ctypes.byref(found), ctypes.sizeof(found), None)
        return list(found.pids[: found.listed])

    def release(self) -> None:
        """Closes the object, and lets the processes that are still in it live on."""
        if self._handle:
            self._limit(0)
            _winapi.CloseHandle(self._handle)
            self._handle = 0

    def _limit(self, flags: int) -> None:
        limits = _ExtendedLimits(_BasicLimits(flags=flags))
        api.set_job(self._handle, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))


_job_objects: Final = weakref.WeakKeyDictionary[trio.Process, _JobObject]()


async def spawn_tree(argv: Sequence[str], cwd: str, env: Mapping[str, str], tag: str) -> trio.Process:
    """Starts a program with three pipes and a hidden console, in a job object of its own."""
    if is_batch_file(argv[0]):
        raise ValueError("it is a batch file, so cmd.exe would take its arguments for commands")
    flags = subprocess.CREATE_NO_WINDOW | _CREATE_SUSPENDED
    process = await open_tagged(argv, env, tag, cwd=cwd, creationflags=flags)
    try:
        holder = _job_objects[process] = _JobObject()
        weakref.finalize(process, holder.release)  # What a finished git leaves running is the user's.
        holder.adopt(process.pid)
    except OSError:
        process.kill()
        raise
    return process


def jobs_left(leader: trio.Process, tree: ProcessTree) -> list[str]:
    """The background jobs that `stop_tree` would end."""
    from eyrie_trio.host._windows.process_tree import Survey

    survey = Survey(_job_objects[leader].pids, leader.pid)
    return survey.jobs(survey.members()) if survey.has_orphans() else []


async def stop_tree(leader: trio.Process, tree: ProcessTree, grace_seconds: float) -> list[str]:
    """Ends a tree whose leader is alive, or was a moment ago. Returns the background jobs that it ended."""
    holder = _job_objects[leader]
    jobs = await trio.to_thread.run_sync(_stop, holder, leader.pid, grace_seconds) if holder.pids() else []
    leader.kill()
    await leader.wait()
    holder.release()
    return jobs


def _stop(holder: _JobObject, leader_pid: int, grace_seconds: float) -> list[str]:
    """Presses Ctrl-C once, and later kills what is left."""
    import psutil  # Late: it is slow to import.

    from eyrie_trio.host._windows.process_tree import Survey, interrupt

    survey = Survey(holder.pids, leader_pid)
    remaining = survey.members()
    jobs = survey.jobs(remaining)
    if not survey.has_met_nohup:  # That keeps its console, and Ctrl-C reaches all that are on one.
        interrupt(remaining)
    kill_at = time.monotonic() + grace_seconds
    is_last_round = False
    while remaining and not is_last_round:
        time.sleep(_POLL_SECONDS)
        is_last_round = time.monotonic() > kill_at + _KILL_SECONDS_MAX
        remaining = survey.members()
        if time.monotonic() >= kill_at:
            for member in remaining.values():
                with suppress(psutil.Error):
                    member.process.kill()  # It checks that the pid is still this process's.
    return jobs


def new_tag(unique: str) -> str:
    """Makes a tag that names this daemon, so that a daemon on a copy of the home can tell that it lives."""
    return f"{unique}-{os.getpid()}"


def identify(tag: str, pid: int) -> ProcessTree:
    """The tree of an agent that has just started. Its job object knows the rest."""
    return ProcessTree(tag, pid)


def look_at(tree: ProcessTree) -> ProcessTree:
    return tree


def running_commands(tree: ProcessTree) -> set[int]:
    """Finds none, since on Windows nothing tells a command from one of the agent's own helpers."""
    return set()


async def stop_commands(commands: set[int], grace_seconds: float) -> list[str]:
    assert not commands
    return []


def is_abandoned(tree: ProcessTree) -> bool:
    """Whether the daemon that started the tree is gone."""
    import psutil

    daemon = tree.tag.rpartition("-")[2]
    return not daemon.isdecimal() or int(daemon) == os.getpid() or not psutil.pid_exists(int(daemon))


def stop_abandoned(trees: Sequence[ProcessTree], grace_seconds: float) -> list[list[str]]:
    """Ends a dead daemon's processes that had yet to join a job object. All the others died with it."""
    if tags := {tree.tag for tree in trees if tree.pid is None}:
        import psutil

        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.environ().get(AGENT_TAG_VARIABLE) in tags:
                    process.kill()
    return [[] for _tree in trees]


def find_program(name: str, path: str) -> str | None:
    """Unlike `shutil.which`, it never looks in the current directory."""
    spellings = [name] if name.lower().endswith(_SUFFIXES) else [name + suffix for suffix in _SUFFIXES]
    folders = [""] if os.path.dirname(name) else path.split(os.pathsep)
    candidates = (PurePath(folder, spelling) for folder in folders for spelling in spellings)
    return next((str(file) for file in candidates if file.is_absolute() and os.path.isfile(file)), None)


def command_for(executable: str, env: dict[str, str]) -> list[str]:
    """Looks through a package manager's shim. Raises `ValueError` for any other batch file."""
    argv = [executable]
    for _depth in range(_SHIMS_MAX):
        if not is_batch_file(argv[0]):
            break
        with open(argv[0], encoding="utf-8-sig", errors="replace") as file:
            shim = read_shim(file.read(_SHIM_CHARACTERS_MAX), os.path.dirname(argv[0]))
        if shim is None:
            raise ValueError(
                "it is a batch file, so cmd.exe would take its arguments for commands. "
                "Set config.executablePath and config.args to what it runs"
            )
        wanted, *arguments = shim.argv
        if PurePath(wanted).name.lower() == "node.exe" and not os.path.isfile(wanted):
            wanted = "node"  # There is none beside the shim.
        if (program := find_program(wanted, env["PATH"])) is None:
            raise ValueError(f"it runs {wanted}, which was not found")
        if shim.node_path:
            env["NODE_PATH"] = os.pathsep.join(filter(None, [shim.node_path, env.get("NODE_PATH")]))
        argv = [program, *arguments, *argv[1:]]
    return argv


def posix_shell(path: str) -> str:
    """Finds the shell that comes with Git. Raises `OSError`."""
    git = find_program("git", path)
    beside_git = [str(folder / "bin") for folder in Path(git).parents[1:3]] if git else []
    if shell := find_program("sh.exe", os.pathsep.join([*beside_git, path])):
        return shell
    raise FileNotFoundError("sh.exe was not found. It comes with Git for Windows")


# Daemons


def start_daemon(
    argv: Sequence[str], env: Mapping[str, str], lock: FileLock, log_path: Path
) -> trio.abc.HalfCloseableStream:
    """Starts a program that outlives us and holds nothing of ours but `lock`. Returns a connection to it.

    The arguments that are added for `take_over` stay as they are: a running relay may be of an older release.
    """
    program, *arguments = argv
    env = {name: value for name, value in env.items() if name != AGENT_TAG_VARIABLE}
    if program == sys.executable and sys.prefix != sys.base_prefix:
        # A virtual environment's python.exe is a launcher, which would stay and keep what is handed over.
        program, env["__PYVENV_LAUNCHER__"] = vars(sys)["_base_executable"], program
    with ExitStack() as closing:
        log = _open_log(log_path)
        closing.callback(os.close, log)
        ours, theirs = connected_pair()
        closing.callback(_winapi.CloseHandle, theirs)
        handed = [msvcrt.get_osfhandle(lock.descriptor), theirs]
        for handle in handed:
            os.set_handle_inheritable(handle, True)
        start = partial(
            subprocess.Popen,
            [program, *arguments, *map(str, handed)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handed}),
            cwd=log_path.anchor,
            env=env,
        )
        try:
            daemon = start(creationflags=subprocess.DETACHED_PROCESS | subprocess.CREATE_BREAKAWAY_FROM_JOB)
        except PermissionError:  # We are in a job object that lets nothing leave.
            daemon = start(creationflags=subprocess.DETACHED_PROCESS)
        daemon.returncode = 0  # Nobody waits for it, which Python would otherwise warn of.
    return PipeStream(ours)


def _open_log(path: Path) -> int:
    """Opens the log so that it can still be renamed when it is full, which `open` would prevent."""
    access = _APPEND_DATA | _READ_ATTRIBUTES
    handle = api.create_file(str(path), access, _SHARE_ALL, None, _OPEN_ALWAYS, 0, None)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def take_over(arguments: Sequence[str]) -> tuple[FileLock, trio.abc.Stream]:
    """Returns the lock and the connection that `start_daemon` handed to this program."""
    lock, starter = handed = list(map(int, arguments))
    for handle in handed:
        os.set_handle_inheritable(handle, False)
    return FileLock(msvcrt.open_osfhandle(lock, os.O_NOINHERIT)), PipeStream(starter)


async def wait_for_exit(pid: int) -> None:
    with suppress(OSError):  # It has gone already.
        process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
        try:
            await trio.lowlevel.WaitForSingleObject(process)
        finally:
            _winapi.CloseHandle(process)
