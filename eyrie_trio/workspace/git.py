"""Running git: beside the event loop, without a terminal to prompt on, and with users' text only as data."""

import os
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Final, NamedTuple

import trio

from eyrie_trio import host
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.ids import new_id
from eyrie_trio.protocol.limits import GIT_SECONDS_MAX, KIB
from eyrie_trio.providers import programs
from eyrie_trio.providers.contract import Program

_MESSAGE_BYTES: Final = 4 * KIB
_TERMINATE_SECONDS: Final = 1.5  # Asked to end, git removes its lock files.
_LAST_READ_SECONDS: Final = 1.0

_NO_PROMPTS: Final = {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "SSH_ASKPASS_REQUIRE": "never"}
# A daemon that a git hook or alias started inherits these, and they would point at the user's checkout.
_REDIRECTIONS: Final = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_NAMESPACE",
)


class Git(NamedTuple):
    """Git in one folder."""

    folder: str
    env: Mapping[str, str] = {}
    runs_hooks: bool = False

    @classmethod
    def only_in(cls, folder: str, git_dir: str | None = None) -> "Git":
        """If the folder's `.git` is broken, git must fail, and not find a repository further up."""
        return cls(folder, {"GIT_DIR": git_dir or os.path.join(folder, ".git"), "GIT_WORK_TREE": folder})

    async def run(self, *args: str, stdin: str = "") -> str:
        """What git printed, less the last newline. Raises `git.failed`, with git's own message."""
        return _as_text(await self.read(*args, stdin=os.fsencode(stdin)))

    async def read(self, *args: str, stdin: bytes = b"", bytes_max: int = sys.maxsize) -> bytes:
        """Like `run`, in bytes. What git prints past `bytes_max` is dropped."""
        code, output, message = await self._execute(args, stdin, bytes_max)
        if code:
            raise failure(message or f"git {args[0]} ended with exit code {code}.")
        return output

    async def ask(self, *args: str) -> str | None:
        """For questions that git answers "no" to by failing."""
        code, output, _message = await self._execute(args)
        return None if code else _as_text(output)

    async def _execute(
        self, args: tuple[str, ...], stdin: bytes = b"", bytes_max: int = sys.maxsize
    ) -> tuple[int, bytes, str]:
        tag = new_id()
        process = await self._spawn(args, tag)
        output, message = bytearray(), bytearray()
        try:
            with trio.fail_after(GIT_SECONDS_MAX):
                await _talk_until_exit(process, stdin, output, message, bytes_max)
        except trio.TooSlowError:
            raise failure(f"git {args[0]} did not finish in {GIT_SECONDS_MAX} s, and was stopped.") from None
        finally:
            if process.returncode is None:
                await _stop(process, tag)
        return process.returncode or 0, bytes(output), message.decode(errors="replace").strip()

    async def _spawn(self, args: tuple[str, ...], tag: str) -> trio.Process:
        inherited = programs.environment_for(Program("Git", "git"))
        env = {name: value for name, value in inherited.items() if name not in _REDIRECTIONS}
        executable = shutil.which("git", path=env["PATH"])
        if executable is None:
            raise failure(f"git is not in {env['PATH']}. Install it.")
        settings = ["-c", "core.fsmonitor=false"]
        if not self.runs_hooks:
            settings += ["-c", f"core.hooksPath={os.devnull}"]
        argv = [executable, "-C", self.folder, *settings, *args]
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            with trio.CancelScope(shield=True):
                process = await host.spawn_tree(argv, os.sep, {**env, **_NO_PROMPTS, **self.env}, tag)
        except (OSError, ValueError) as error:
            raise failure(f"git {args[0]} cannot start: {error}.") from None
        return process


def failure(message: str) -> EyrieError:
    return EyrieError("git.failed", message)


async def top_of_repository(folder: str) -> str:
    git = Git(folder)
    is_bare = await git.run("rev-parse", "--is-bare-repository") == "true"
    return await git.run("rev-parse", "--absolute-git-dir" if is_bare else "--show-toplevel")


def _as_text(output: bytes) -> str:
    return os.fsdecode(output).removesuffix("\n")


async def _talk_until_exit(
    process: trio.Process, stdin: bytes, output: bytearray, message: bytearray, bytes_max: int
) -> None:
    assert process.stdin and process.stdout and process.stderr  # noqa: PT018 (it only narrows the types)
    async with process.stdout, process.stderr, trio.open_nursery() as nursery:
        nursery.start_soon(_write, process.stdin, stdin)
        nursery.start_soon(_read, process.stdout, output, slice(bytes_max, None))
        nursery.start_soon(_read, process.stderr, message, slice(-_MESSAGE_BYTES))
        await process.wait()
        nursery.cancel_scope.relative_deadline = _LAST_READ_SECONDS  # A hook's child may hold the pipes open.


async def _write(pipe: trio.abc.SendStream, data: bytes) -> None:
    async with pipe:
        with suppress(trio.BrokenResourceError):  # Git has failed, and says why.
            await pipe.send_all(data)


async def _read(pipe: trio.abc.ReceiveStream, into: bytearray, dropped: slice) -> None:
    async for chunk in pipe:
        into += chunk
        del into[dropped]


async def _stop(process: trio.Process, tag: str) -> None:
    with trio.CancelScope(shield=True):
        await host.stop_tree(process, host.ProcessTree(tag), _TERMINATE_SECONDS)
