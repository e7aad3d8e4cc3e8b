"""Running git: beside the event loop, without a terminal to prompt on, and with users' text only as data."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import BinaryIO, Final, NamedTuple

import trio

from eyrie_trio import host
from eyrie_trio.processes.run import Capture, Environment, Roster, environment_from, run_to_exit
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import GIT_SECONDS_MAX, KIB

CONFIGURED_HOOKS_SINCE: Final = (2, 54)
"""The first git that runs hooks defined in its settings, which `core.hooksPath` does not switch off."""

_MESSAGE_BYTES: Final = 4 * KIB
_ALWAYS: Final = (
    "core.fsmonitor=",  # Git 2.34 would take "false" for a program to run.
    "index.skipHash=false",  # With `core.splitIndex`, it breaks the index: see `status.refuse_broken_index`.
)
_HOOK_EVENTS: Final = (
    *("pre-commit", "pre-merge-commit", "prepare-commit-msg", "commit-msg", "post-commit", "post-rewrite"),
    *("post-checkout", "post-merge", "pre-rebase", "pre-push", "pre-auto-gc"),
    *("post-index-change", "reference-transaction"),
)

_versions: Final[dict[tuple[str, int], tuple[int, ...]]] = {}


class Git(NamedTuple):
    """Runs git in one folder. `env` is laid over the `inherited` environment."""

    folder: str
    env: Mapping[str, str] = {}
    runs_hooks: bool = False
    inherited: Environment = None
    roster: Roster | None = None
    settings: tuple[str, ...] = ()

    @classmethod
    def only_in(cls, folder: str, git_dir: str | None = None) -> "Git":
        """Returns a git that fails if the folder's `.git` is broken, and seeks no repository further up."""
        return cls(folder, {"GIT_DIR": git_dir or os.path.join(folder, ".git"), "GIT_WORK_TREE": folder})

    def with_env(self, **variables: str) -> "Git":
        return self._replace(env={**self.env, **variables})

    def with_settings(self, *settings: str) -> "Git":
        """Each setting is `name=value`, and overrides both the user's and those of `command_line`."""
        return self._replace(settings=self.settings + settings)

    async def run(self, *args: str, stdin: str = "") -> str:
        """Returns git's output without the last newline. Raises `git.failed` with git's own message."""
        return _as_text(await self.read(*args, stdin=os.fsencode(stdin)))

    async def read(self, *args: str, stdin: bytes = b"", bytes_max: int = sys.maxsize) -> bytes:
        """Returns git's output as bytes. What git prints past `bytes_max` is dropped."""
        code, output, message = await self.execute(args, stdin, bytes_max)
        require_success(args, code, message)
        return output

    async def read_into(self, file: BinaryIO, *args: str, stdin: bytes = b"") -> None:
        """Writes git's output to a file, for output that may be too large for memory."""
        errors: list[OSError] = []

        def write(chunk: bytes) -> None:
            try:
                file.write(b"" if errors else chunk)
            except OSError as error:
                errors.append(error)

        code, _output, message = await self.execute(args, stdin, sink=write)
        if errors:
            raise errors[0]
        require_success(args, code, message)

    async def try_run(self, *args: str) -> str | None:
        """Returns git's output, or None if git fails, which is how many of its commands say "no"."""
        code, output, _message = await self.execute(args)
        return None if code else _as_text(output)

    async def names(self, *args: str) -> list[str]:
        """Returns the fields of a command that is given `-z`."""
        return os.fsdecode(await self.read(*args)).split("\0")[:-1]

    async def is_enabled(self, setting: str) -> bool:
        return await self.try_run("config", "--type=bool", setting) == "true"

    async def git_dir(self) -> str:
        return await self.run("rev-parse", "--absolute-git-dir")

    async def execute(
        self,
        args: tuple[str, ...],
        stdin: bytes = b"",
        bytes_max: int = sys.maxsize,
        sink: Callable[[bytes], None] | None = None,
    ) -> tuple[int, bytes, str]:
        """Returns git's exit code, its output, and the end of its stderr."""
        output = Capture(bytearray(), slice(bytes_max, None), sink)
        message = Capture(bytearray(), slice(-_MESSAGE_BYTES))
        try:
            with trio.fail_after(GIT_SECONDS_MAX):
                argv, env = await self.command_line()
                argv += [*_as_options(self.settings), *args]
                code = await run_to_exit(argv, os.sep, env, stdin, output, message, self.roster)
        except trio.TooSlowError:
            problem = f"git {_command_in(args)} did not finish in {GIT_SECONDS_MAX} s, and was stopped."
            raise failure(problem) from None
        except (OSError, ValueError) as error:
            raise failure(f"git {_command_in(args)} cannot start: {error}.") from None
        return code, bytes(output.data), message.data.decode(errors="replace").strip()

    async def command_line(self) -> tuple[list[str], dict[str, str]]:
        """The words that come before a git command's own, and the environment to run it in."""
        executable, env = self._program()
        argv = [executable, "-C", self.folder, *_as_options(_ALWAYS)]
        if self.runs_hooks:
            return argv, env
        argv += ["-c", f"core.hooksPath={os.devnull}"]
        if (version := await _version_of(executable, env)) < CONFIGURED_HOOKS_SINCE:
            return argv, env
        switches = [f"hook.{event}.enabled" for event in _HOOK_EVENTS]
        if version == CONFIGURED_HOOKS_SINCE:  # This one release can switch hooks off only by their names.
            listing = ("config", "-z", "--name-only", "--get-regexp", r"^hook\..*\.event$")
            with_hooks = Git(self.folder, self.env, runs_hooks=True, inherited=self.inherited)
            keys = await with_hooks.try_run(*listing)
            switches = [key.removesuffix("event") + "enabled" for key in (keys or "").split("\0")[:-1]]
            env["GIT_OPTIONAL_LOCKS"] = "0"  # A status in a submodule would run that one's own hooks.
        # Unlike `-c`, this option takes a name that has "=" in it.
        return argv + [f"--config-env={key}=EYRIE_FALSE" for key in switches], env | {"EYRIE_FALSE": "false"}

    async def version(self) -> tuple[int, ...]:
        """Returns the major and the minor version."""
        return await _version_of(*self._program())

    def _program(self) -> tuple[str, dict[str, str]]:
        env = {**environment_from(self.inherited), **self.env}
        executable = host.find_program("git", env["PATH"])
        if executable is None:
            raise failure(f"git is not in {env['PATH']}. Install it.")
        return executable, env


async def _version_of(executable: str, env: Mapping[str, str]) -> tuple[int, ...]:
    """Git is asked once, and again when an upgrade has replaced its file."""
    key = executable, os.stat(executable).st_ctime_ns
    if key not in _versions:
        output = Capture(bytearray(), slice(_MESSAGE_BYTES, None))
        await run_to_exit([executable, "--version"], os.sep, env, b"", output, output)
        if not (found := re.search(rb"git version (\d+)\.(\d+)", output.data)):
            raise failure(f"{executable} does not work: {output.data.decode(errors='replace').strip()}")
        _versions[key] = tuple(map(int, found.groups()))
    return _versions[key]


def failure(message: str) -> EyrieError:
    return EyrieError("git.failed", message)


def require_success(args: tuple[str, ...], code: int, message: str) -> None:
    if code:
        raise failure(message or f"git {_command_in(args)} ended with exit code {code}.")


async def top_of_repository(folder: str) -> str:
    git = Git(folder)
    is_bare = await git.run("rev-parse", "--is-bare-repository") == "true"
    return await git.run("rev-parse", "--absolute-git-dir" if is_bare else "--show-toplevel")


def _command_in(args: tuple[str, ...]) -> str:
    """The first argument that is neither an option nor a setting."""
    return next((arg for arg in args if not arg.startswith("-") and "=" not in arg), args[0])


def _as_options(settings: tuple[str, ...]) -> list[str]:
    return [word for setting in settings for word in ("-c", setting)]


def _as_text(output: bytes) -> str:
    return os.fsdecode(output).removesuffix("\n")
