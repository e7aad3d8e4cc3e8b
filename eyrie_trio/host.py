"""Everything that depends on the operating system: locks, stdio, sockets and process trees."""

import fcntl
import glob
import os
import resource
import signal
import socket
import stat
import subprocess
import termios
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, NamedTuple

import trio

AGENT_TAG_VARIABLE: Final = "EYRIE_AGENT_TAG"
"""Set for an agent and inherited by its commands, so they are found even after leaving its process group."""

_OPEN_FILES_WANTED: Final = 8192
_STDOUT_PIPE_BYTES: Final = 2**20  # A page of events leaves in one write, so no reply queues behind it.
_KILL_SECONDS_MAX: Final = 2.0


def default_home() -> Path:
    return Path(os.environ.get("EYRIE_HOME") or "~/.eyrie").expanduser().absolute()


def raise_open_file_limit() -> None:
    """A live session holds several descriptors, and macOS starts a process with room for 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES_WANTED if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES_WANTED)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


# Locks


def try_lock(path: Path) -> int | None:
    """Takes the lock on `path`, which lasts until the returned descriptor closes. No child inherits it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


# Local sockets


@contextmanager
def _short_address(path: Path) -> Iterator[str]:
    """An address holds about 100 bytes, so it is given from inside its folder. Leaves the process in `/`."""
    os.chdir(path.parent)
    try:
        yield path.name
    finally:
        os.chdir("/")


@contextmanager
def listen_at(path: Path) -> Iterator[socket.socket]:
    """A non-blocking listener, in place of whatever was at `path`, that only this user can connect to."""
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        with _short_address(path) as address:
            listener.bind(address)
        path.chmod(0o600)  # Nobody can connect before `listen`.
        listener.listen()
        listener.setblocking(False)
        ours = path.stat()
        try:
            yield listener
        finally:
            with suppress(OSError):
                if os.path.samestat(ours, path.stat()):  # The folder may have been replaced, with its owner.
                    path.unlink()


def connect_to(path: Path) -> socket.socket | None:
    """A connection, unless nobody listens at `path` or its queue is full."""
    peer = socket.socket(socket.AF_UNIX)
    peer.setblocking(False)
    try:
        with _short_address(path) as address:
            peer.connect(address)
    except (FileNotFoundError, ConnectionError, BlockingIOError):
        peer.close()
        return None
    return peer


def socket_stream(peer: socket.socket) -> trio.SocketStream:
    return trio.SocketStream(trio.socket.from_stdlib_socket(peer))


# Stdio and signals


class _ThreadedStream(trio.abc.Stream):
    """A terminal or a regular file: one cannot be polled, and the other must not be made non-blocking."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        return await trio.to_thread.run_sync(
            os.read, self._descriptor, max_bytes or 65536, abandon_on_cancel=os.isatty(self._descriptor)
        )

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            try:
                sent = await trio.to_thread.run_sync(os.write, self._descriptor, rest, abandon_on_cancel=True)
            except OSError as error:
                raise trio.BrokenResourceError from error
            rest = rest[sent:]

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()


def _stream_for(descriptor: int) -> trio.abc.Stream:
    mode = os.fstat(descriptor).st_mode
    pollable = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
    return trio.lowlevel.FdStream(descriptor) if pollable else _ThreadedStream(descriptor)


def widen_pipe(stream: trio.abc.AsyncResource, size: int) -> None:
    """If it is a pipe, asks that it hold that many bytes. Only Linux can, within the user's quota."""
    if hasattr(fcntl, "F_SETPIPE_SZ") and isinstance(stream, trio.lowlevel.FdStream):
        with suppress(OSError):
            fcntl.fcntl(stream, fcntl.F_SETPIPE_SZ, size)


def take_stdio() -> trio.abc.Stream:
    """Stdin and stdout as one stream. Whatever else prints from now on goes to stderr."""
    reading, writing = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    stdout = _stream_for(writing)
    widen_pipe(stdout, _STDOUT_PIPE_BYTES)
    return trio.StapledStream(stdout, _stream_for(reading))


@contextmanager
def stop_signals() -> Iterator[AsyncIterator[int]]:
    """The signals that ask a process to end."""
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        yield signals


@contextmanager
def fresh_terminal_input(descriptor: int, *, echo: bool) -> Iterator[None]:
    """Discards what was typed ahead, and afterwards what was typed but not read."""
    before = termios.tcgetattr(descriptor)
    during = list(before)
    if not echo:
        during[3] &= ~termios.ECHO  # The local modes.
    termios.tcsetattr(descriptor, termios.TCSAFLUSH, during)
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal may have hung up.
            termios.tcsetattr(descriptor, termios.TCSAFLUSH, before)


# Process trees


class ProcessTree(NamedTuple):
    """Enough to find an agent and its commands again, even from another daemon. A pid alone may be reused."""

    tag: str
    pid: int | None = None
    started_at: float | None = None


async def spawn_tree(argv: Sequence[str], cwd: str, env: Mapping[str, str], tag: str) -> trio.Process:
    """Starts a program with three pipes, as the leader of a session of its own."""
    return await trio.lowlevel.open_process(
        argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=cwd,
        env={**env, AGENT_TAG_VARIABLE: tag},
        start_new_session=True,
    )


def spawn_detached(
    argv: Sequence[str], env: Mapping[str, str], descriptors: Sequence[int], *, stderr_path: Path
) -> None:
    """Starts a program outside our session and our tree, with no folder or file of ours but `descriptors`."""

    def leave_the_tree() -> None:
        if os.fork():
            os._exit(0)

    with stderr_path.open("ab") as stderr:
        subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            pass_fds=descriptors,
            cwd="/",
            env={name: value for name, value in env.items() if name != AGENT_TAG_VARIABLE},
            start_new_session=True,
            preexec_fn=leave_the_tree,
        )


def identify(tag: str, pid: int) -> ProcessTree:
    import psutil  # Here and below: a daemon that starts no agent does not pay for importing it.

    try:
        return ProcessTree(tag, pid, psutil.Process(pid).create_time())
    except psutil.Error:
        return ProcessTree(tag)


async def wait_for_exit(pid: int) -> None:
    """Waits for a process that is not our child, and so can only be polled."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.status() != psutil.STATUS_ZOMBIE:  # noqa: ASYNC110
            await trio.sleep(0.01)


def terminate_group(process: trio.Process) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)


def kill_trees(trees: Sequence[ProcessTree], session_id: int | None = None) -> None:
    """Kills the trees' processes, again and again until none is left to start another. It blocks.

    An orphan with a cleaned environment is known only by its OS session. That number is reused in time, so
    give it only for a leader that was alive a moment ago.
    """
    deadline = time.monotonic() + _KILL_SECONDS_MAX
    while (pids := _living_members(trees, session_id)) and time.monotonic() < deadline:
        for pid in pids:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)


def _living_members(trees: Sequence[ProcessTree], session_id: int | None) -> set[int]:
    import psutil

    tags = {tree.tag for tree in trees}
    leaders = {tree.pid: tree.started_at for tree in trees}
    members = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            is_leader = pid in leaders and leaders[pid] == process.create_time()
            if is_leader or os.getsid(pid) == session_id or process.environ().get(AGENT_TAG_VARIABLE) in tags:
                family = [process, *process.children(recursive=True)]
                members |= {member.pid for member in family if member.status() != psutil.STATUS_ZOMBIE}
    return members - {os.getpid()}


def usual_program_folders(home: Path) -> list[Path]:
    """Where installers put programs. A desktop app starts with a `PATH` that has none of them."""
    in_home = [
        ".local/bin",
        ".claude/local",
        ".opencode/bin",
        ".npm-global/bin",
        ".volta/bin",
        ".bun/bin",
        ".asdf/shims",
        ".local/share/mise/shims",
        ".local/share/pnpm",
        "Library/pnpm",
    ]
    by_node_version = [".nvm/versions/node/*/bin", ".local/share/fnm/node-versions/*/installation/bin"]
    versioned = [home / found for pattern in by_node_version for found in glob.glob(pattern, root_dir=home)]
    return [
        *(home / folder for folder in in_home),
        *sorted(versioned, key=_node_version, reverse=True),
        *map(Path, ["/opt/homebrew/bin", "/usr/local/bin", "/home/linuxbrew/.linuxbrew/bin"]),
    ]


def _node_version(folder: Path) -> list[int]:
    version = next((part for part in reversed(folder.parts) if part.startswith("v")), "")
    return [int(number) for number in version[1:].split(".") if number.isdecimal()]
