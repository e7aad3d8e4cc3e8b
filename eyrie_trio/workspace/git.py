"""Running git: beside the event loop, without a terminal to prompt on, and with users' text only as data."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import BinaryIO, Final, NamedTuple

import trio

from eyrie_trio import host
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import GIT_SECONDS_MAX, KIB
from eyrie_trio.store.entities.processes import ProcessLedger
from eyrie_trio.workspace.subprocesses import Capture, Environment, environment_from, run_to_exit

_MESSAGE_BYTES: Final = 4 * KIB


class Git(NamedTuple):
    """Git in one folder."""

    folder: str
    env: Mapping[str, str] = {}
    runs_hooks: bool = False
    inherited: Environment = None
    ledger: ProcessLedger | None = None

    @classmethod
    def only_in(cls, folder: str, git_dir: str | None = None) -> "Git":
        """If the folder's `.git` is broken, git must fail, and not find a repository further up."""
        return cls(folder, {"GIT_DIR": git_dir or os.path.join(folder, ".git"), "GIT_WORK_TREE": folder})

    async def run(self, *args: str, stdin: str = "") -> str:
        """What git printed, less the last newline. Raises `git.failed`, with git's own message."""
        return _as_text(await self.read(*args, stdin=os.fsencode(stdin)))

    async def read(self, *args: str, stdin: bytes = b"", bytes_max: int = sys.maxsize) -> bytes:
        """Like `run`, in bytes. What git prints past `bytes_max` is dropped."""
        code, output, message = await self.execute(args, stdin, bytes_max)
        if code:
            raise failure(message or f"git {args[0]} ended with exit code {code}.")
        return output

    async def read_into(self, file: BinaryIO, *args: str, stdin: bytes = b"") -> None:
        """Like `read`, for output that may be too large for memory."""
        errors: list[OSError] = []

        def write(chunk: bytes) -> None:
            try:
                file.write(b"" if errors else chunk)
            except OSError as error:
                errors.append(error)

        code, _output, message = await self.execute(args, stdin, sink=write)
        if errors or code:
            raise errors[0] if errors else failure(message or f"git {args[0]} ended with exit code {code}.")

    async def ask(self, *args: str) -> str | None:
        """For questions that git answers "no" to by failing."""
        code, output, _message = await self.execute(args)
        return None if code else _as_text(output)

    async def names(self, *args: str) -> list[str]:
        """For a command that is given `-z`."""
        return os.fsdecode(await self.read(*args)).split("\0")[:-1]

    async def execute(
        self,
        args: tuple[str, ...],
        stdin: bytes = b"",
        bytes_max: int = sys.maxsize,
        sink: Callable[[bytes], None] | None = None,
    ) -> tuple[int, bytes, str]:
        """Its exit code, its output, and the end of its message."""
        env = {**environment_from(self.inherited), **self.env}
        executable = host.find_program("git", env["PATH"])
        if executable is None:
            raise failure(f"git is not in {env['PATH']}. Install it.")
        settings = ["-c", "core.fsmonitor=false"]
        if not self.runs_hooks:
            settings += ["-c", f"core.hooksPath={os.devnull}"]
        argv = [executable, "-C", self.folder, *settings, *args]
        output = Capture(bytearray(), slice(bytes_max, None), sink)
        message = Capture(bytearray(), slice(-_MESSAGE_BYTES))
        try:
            with trio.fail_after(GIT_SECONDS_MAX):
                code = await run_to_exit(argv, os.sep, env, stdin, output, message, self.ledger)
        except trio.TooSlowError:
            raise failure(f"git {args[0]} did not finish in {GIT_SECONDS_MAX} s, and was stopped.") from None
        except (OSError, ValueError) as error:
            raise failure(f"git {args[0]} cannot start: {error}.") from None
        return code, bytes(output.data), message.data.decode(errors="replace").strip()


def failure(message: str) -> EyrieError:
    return EyrieError("git.failed", message)


async def top_of_repository(folder: str) -> str:
    git = Git(folder)
    is_bare = await git.run("rev-parse", "--is-bare-repository") == "true"
    return await git.run("rev-parse", "--absolute-git-dir" if is_bare else "--show-toplevel")


def _as_text(output: bytes) -> str:
    return os.fsdecode(output).removesuffix("\n")
