"""Starting a program, and running one to its end. Cancelling stops it, with all that it started."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Final, NamedTuple, Protocol

import trio

from eyrie_trio import host
from eyrie_trio.concurrency import LastRead
from eyrie_trio.processes import environment
from eyrie_trio.protocol.errors import StorageError
from eyrie_trio.protocol.limits import SETUP_OUTPUT_BYTES_MAX
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.protocol.shapes import CommandResult

Environment = Mapping[str, str] | None
"""The environment of the client who asked. None stands for the daemon's own."""

_TERMINATE_SECONDS: Final = 1.5  # Asked to end, git removes its lock files.
_LAST_READ_SECONDS: Final = 1.0

_NO_PROMPTS: Final = {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "SSH_ASKPASS_REQUIRE": "never"}
# A daemon that a git hook or alias started inherits some of these, and they would point at the user's
# checkout. The others change what git takes our arguments to mean, or what it prints.
_GIT_VARIABLES: Final = """
    GIT_DIR GIT_WORK_TREE GIT_COMMON_DIR GIT_INDEX_FILE GIT_OBJECT_DIRECTORY GIT_NAMESPACE GIT_QUARANTINE_PATH
    GIT_CONFIG GIT_ATTR_SOURCE GIT_DIFF_OPTS GIT_LITERAL_PATHSPECS GIT_GLOB_PATHSPECS GIT_NOGLOB_PATHSPECS
    GIT_ICASE_PATHSPECS GIT_REDIRECT_STDIN GIT_REDIRECT_STDOUT GIT_REDIRECT_STDERR
"""
_LEFT_OUT: Final = frozenset(_GIT_VARIABLES.split())


class Roster(Protocol):
    """A stored list of running programs, so that the next daemon can stop them if this one dies."""

    def announce(self, tag: str) -> None: ...

    def record(self, tree: host.ProcessTree) -> None: ...

    def forget(self, tag: str) -> None: ...


class Capture(NamedTuple):
    """Where a pipe's bytes go, and which of them are dropped as they come. A `sink` takes them instead."""

    data: bytearray
    dropped: slice
    sink: Callable[[bytes], None] | None = None


def environment_from(client: Environment) -> dict[str, str]:
    """Returns the environment for git and for a repo's commands, in which git never prompts."""
    inherited = environment.inherit(client, {})
    return {name: value for name, value in inherited.items() if name not in _LEFT_OUT} | _NO_PROMPTS


async def run_command(
    command: str, folder: str, env: Mapping[str, str], seconds: float, roster: Roster | None = None
) -> CommandResult:
    """Runs a shell command. Whatever goes wrong is in the result."""
    result = CommandResult(status="failed")
    output, ending = Capture(bytearray(), slice(-SETUP_OUTPUT_BYTES_MAX)), ""
    try:
        argv = [host.posix_shell(env["PATH"]), "-c", f"exec 2>&1; {command}"]
        with trio.fail_after(seconds):
            code = await run_to_exit(argv, folder, {**env, "PWD": folder}, b"", output, output, roster)
        result = CommandResult(status="failed" if code else "completed", exitCode=code)
    except trio.TooSlowError:
        ending = f"It did not finish in {seconds:g} s, and was stopped."
    except (OSError, ValueError, StorageError) as error:
        ending = f"It cannot start: {error}"
    if text := (output.data + os.fsencode(ending)).decode(errors="replace"):
        result["output"] = text
    return result


async def run_to_exit(
    argv: Sequence[str],
    cwd: str,
    env: Mapping[str, str],
    stdin: bytes,
    stdout: Capture,
    stderr: Capture,
    roster: Roster | None = None,
    *,
    stops_jobs: bool = False,
) -> int:
    """Runs a program and returns its exit code. What it leaves running stays, unless `stops_jobs` is set."""
    process, tree = await spawn(argv, cwd, env, roster)
    try:
        return await _talk_until_exit(process, stdin, stdout, stderr)
    finally:
        if process.returncode is None or stops_jobs:
            with trio.CancelScope(shield=True):
                await host.stop_tree(process, tree, _TERMINATE_SECONDS)
        if roster:
            roster.forget(tree.tag)


async def spawn(
    argv: Sequence[str], cwd: str, env: Mapping[str, str], roster: Roster | None
) -> tuple[trio.Process, host.ProcessTree]:
    """Starts a program and records it in the roster. The caller has the roster forget it when it ends."""
    await trio.lowlevel.checkpoint_if_cancelled()
    tree = host.ProcessTree(host.new_tag(new_id()) if roster else new_id())
    if roster:
        roster.announce(tree.tag)  # This comes first, so that no moment leaves a process unrecorded.
    try:
        with trio.CancelScope(shield=True):
            process = await host.spawn_tree(argv, cwd, env, tree.tag)
    except (OSError, ValueError):
        if roster:
            roster.forget(tree.tag)
        raise
    if roster:
        roster.record(tree := host.identify(tree.tag, process.pid))
    return process, tree


async def _talk_until_exit(process: trio.Process, stdin: bytes, stdout: Capture, stderr: Capture) -> int:
    last_read = LastRead(shield=False)

    async def talk() -> None:
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018 (it only narrows the types)
        with last_read.reading():
            async with process.stdout, process.stderr, trio.open_nursery() as pipes:
                pipes.start_soon(_write, process.stdin, stdin)
                pipes.start_soon(_read, process.stdout, stdout)
                pipes.start_soon(_read, process.stderr, stderr)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(talk)
        code = await process.wait()
        await last_read.allow(_LAST_READ_SECONDS)
    return code


async def _write(pipe: trio.abc.SendStream, data: bytes) -> None:
    async with pipe:
        with suppress(trio.BrokenResourceError):  # The program has failed, and its stderr says why.
            await pipe.send_all(data)


async def _read(pipe: trio.abc.ReceiveStream, capture: Capture) -> None:
    async for chunk in pipe:
        (capture.sink or capture.data.extend)(bytes(chunk))
        del capture.data[capture.dropped]
