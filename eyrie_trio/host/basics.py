"""What a short command or a blocking client needs of the system. Nothing here imports Trio."""

import errno
import os
import re
import select
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

if sys.platform == "win32":
    import _winapi
    import msvcrt
else:
    import _socket  # The `socket` module would add a twentieth to the time of a short command.
    import fcntl
    import termios

OUTPUT_ENCODING: Final = "utf-8" if sys.platform == "win32" else None
"""None means the locale's encoding. Windows would use its old code page, which lacks most characters."""

_WINDOWS_LONG_FORM: Final = r"^\\\\\?\\(?:(?=[A-Za-z]:)|UNC(\\))"
_VIRTUAL_TERMINAL_PROCESSING: Final = 0x4
_PEEK_SECONDS_MIN, _PEEK_SECONDS_MAX = 0.0005, 0.02


def default_home() -> Path:
    return Path(os.environ.get("EYRIE_HOME") or "~/.eyrie").expanduser().absolute()


def real_path(path: str | os.PathLike[str]) -> str:
    """The one spelling of a path: links resolved, and with the letter case that it has on disk."""
    real = os.path.realpath(path)
    if sys.platform == "win32":
        real = re.sub(_WINDOWS_LONG_FORM, lambda found: 2 * (found[1] or ""), real)
        real = real[0].upper() + real[1:]
    elif sys.platform == "darwin":
        from eyrie_trio.host._posix.macos import as_on_disk

        real = as_on_disk(real)
    return real


def away_from_terminal() -> dict[str, Any]:
    """Options for starting a process that Ctrl-C here does not reach, and that opens no window."""
    if sys.platform == "win32":
        return {"creationflags": _winapi.CREATE_NO_WINDOW}
    return {"start_new_session": True}


def allow_escape_codes() -> None:
    """Makes the terminal obey the codes for colours, which the old console of Windows does only if asked."""
    if sys.platform == "win32":
        import ctypes

        kernel, mode = ctypes.windll.kernel32, ctypes.c_ulong()
        for stream in (_winapi.STD_OUTPUT_HANDLE, _winapi.STD_ERROR_HANDLE):
            handle = ctypes.c_void_p(_winapi.GetStdHandle(stream))
            if kernel.GetConsoleMode(handle, ctypes.byref(mode)):
                kernel.SetConsoleMode(handle, mode.value | _VIRTUAL_TERMINAL_PROCESSING)


def is_closed_pipe(error: OSError) -> bool:
    """Whether the error means that the reader has gone. Windows also calls that an invalid argument."""
    if sys.platform == "win32" and error.errno == errno.EINVAL:
        return error.filename is None and error.winerror is None
    return isinstance(error, BrokenPipeError)


def may_have_input(descriptor: int) -> bool:
    """Whether a file, socket or pipe has data, or a pipe still has a writer. Nothing is read."""
    file = os.fstat(descriptor)
    if stat.S_ISREG(file.st_mode):
        return file.st_size > os.lseek(descriptor, 0, os.SEEK_CUR)
    if sys.platform == "win32":
        with suppress(OSError):  # It is no pipe, or an empty one without a writer.
            _winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))
            return True
        return False
    else:  # noqa: RET505 (mypy skips only a whole branch for another system)
        if stat.S_ISFIFO(file.st_mode) and not select.select([descriptor], [], [], 0)[0]:
            return True
        is_stream = stat.S_ISFIFO(file.st_mode) or stat.S_ISSOCK(file.st_mode)
        return is_stream and any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))


def wait_readable(descriptor: int, seconds: float) -> bool:
    """Waits until a pipe or a socket has data or has ended. Returns False if the time runs out first."""
    if sys.platform == "win32":  # Windows cannot wait for a plain pipe without reading from it.
        began = time.monotonic()
        with suppress(OSError):
            while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0]:
                if (waited := time.monotonic() - began) >= seconds:
                    return False
                time.sleep(min(_PEEK_SECONDS_MIN + waited / 10, _PEEK_SECONDS_MAX))
        return True
    else:  # noqa: RET505
        waiting = select.poll()
        waiting.register(descriptor, select.POLLIN)
        return bool(waiting.poll(seconds * 1000))


def connect_at_once(path: Path) -> int | None:
    """Connects to this user's listener at `path`. Returns a blocking descriptor, or None on any trouble.

    On Windows it always returns None, since only `connect_to` speaks to a named pipe.
    """
    if sys.platform != "win32":
        peer = _socket.socket(_socket.AF_UNIX)
        peer.setblocking(False)  # A listener whose queue is full would keep us waiting.
        with suppress(OSError):
            if path.stat().st_uid == os.geteuid():
                peer.connect(bytes(path))
                peer.setblocking(True)
                return peer.detach()
        peer.close()
    return None
