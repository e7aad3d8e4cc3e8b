"""Runs an agent's process: starts it with a deadline, reads it, and stops it with all that it started."""

import math
import os
import re
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Final

import trio

from eyrie_trio import host
from eyrie_trio.concurrency import LastRead, open_plain_nursery
from eyrie_trio.processes import environment, run
from eyrie_trio.processes.jobs import CommandWatch, jobs_ended
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import Body, Notice, RunCompleted, ToolCompleted, ToolStarted
from eyrie_trio.protocol.limits import AGENT_INPUT_BYTES_MAX, KIB
from eyrie_trio.providers.common.lines import InputLine, LineReader, Translate
from eyrie_trio.providers.common.pacing import OutputPipe
from eyrie_trio.providers.contract import Emit, Launch, Line

_READ_BYTES: Final = 64 * KIB

HANDSHAKE_SECONDS: Final = 60.0
EXIT_SECONDS: Final = 3.0  # After its stdin closes. Codex takes two to end a running command.
TERMINATE_SECONDS: Final = 2.0
LAST_READ_SECONDS: Final = 1.0

_STDERR_TAIL_BYTES: Final = 2 * KIB
_STDERR_NOTICES_MAX: Final = 20
_COLOUR_CODE: Final = re.compile(r"\x1b\[[0-9;]*m")


class AgentProcess:
    """A dialect's end of a running process. It is made first, so that a translator can reply through it."""

    def __init__(self, launch: Launch, emit: Emit, delta_mark: re.Pattern[bytes]) -> None:
        """`delta_mark` is found once in each line that the dialect streams, and seldom in any other."""
        self._launch = launch
        self._emit = emit
        self._delta_mark = delta_mark
        self._input: deque[InputLine] = deque()
        self._input_bytes = 0
        self._input_waiting = trio.Event()
        self._input_ended = False
        self._stderr_tail = b""
        self._stderr_sender, self._stderr_chunks = trio.open_memory_channel[bytes](_STDERR_NOTICES_MAX)
        self._in_use = trio.CancelScope()
        self._last_read = LastRead(shield=True)
        self._is_ready = False
        self._fault: str | None = None
        self._watch = CommandWatch(launch.roster)
        self._noted_commands: set[int] = set()
        self._nursery: trio.Nursery
        self._pipe: OutputPipe
        self._reader: LineReader

    def send(self, message: Mapping[str, Any]) -> None:
        """Queues one line for the agent's stdin. It never waits, so lines keep the order of the calls."""
        if self._input_bytes > AGENT_INPUT_BYTES_MAX:
            self._give_up("stopped reading its input")
            return
        self._input.append(InputLine(message))
        self._input_bytes += self._input[-1].size
        self._input_waiting.set()
        self._watch.expect_command()  # A prompt or an approval may start one.

    async def say(self, *bodies: Body) -> None:
        """Logs the dialect's own events, after all the lines translated so far."""
        if bodies:
            await self._emit([Line((), bodies)])

    async def pass_on_held_text(self) -> None:
        """Logs the text that a hold has gathered. Call it before ending a run without the agent's word."""
        if held := self._pipe.take_held():
            with trio.CancelScope(shield=True):
                await self._emit(self._lines_in(held))

    def ready(self) -> None:
        """Ends the handshake, and its deadline."""
        self._is_ready = True
        self._in_use.deadline = math.inf

    def relay_stderr(self) -> None:
        """Turns the agent's stderr into notices: what it has printed so far, and all that follows."""
        self._nursery.start_soon(self._relay_stderr)

    async def _relay_stderr(self) -> None:
        notices_left = _STDERR_NOTICES_MAX
        async for printed in self._stderr_chunks:
            if text := _plain_text(printed):
                notices_left -= 1
                ending = "" if notices_left else "\n(The agent's further warnings are left out.)"
                await self.say(Notice("warning", "provider.message", text + ending))
                if not notices_left:
                    return

    def note_commands(self) -> None:
        self._noted_commands = self._watch.running_commands()

    def stop_commands_since_noted(self) -> None:
        """Stops the commands begun since `note_commands`. Some agents leave them running at an interrupt."""

        async def stop(commands: set[int]) -> None:
            if jobs := await host.stop_commands(commands, TERMINATE_SECONDS):
                await self.say(jobs_ended(jobs, "their turn"))

        new = self._watch.running_commands() - self._noted_commands
        if new and not self._input_ended:  # Or they are being stopped with the agent.
            self._nursery.start_soon(stop, new)

    @asynccontextmanager
    async def running(
        self, args: Sequence[str], translate: Translate, env: Mapping[str, str] | None = None
    ) -> AsyncIterator[None]:
        """Runs the program, with `args` after the provider's own and `env` under the provider's own.

        When the block ends, however it does, queued input is sent, the process is stopped and the rest of its
        output is translated. If the process ends first, or `ready` comes too late, the block is cancelled and
        raises `EyrieError`.
        """
        with _starting(self._launch, args, env or {}) as (argv, variables):
            process, tree = await run.spawn(argv, self._launch.cwd, variables, self._launch.roster)
        assert process.stdout
        self._pipe, self._reader = OutputPipe(process.stdout, self._delta_mark), LineReader(translate)
        self._watch.begin(process, tree)
        async with open_plain_nursery() as self._nursery:
            self._nursery.start_soon(self._serve_pipes, process)
            self._in_use.relative_deadline = HANDSHAKE_SECONDS
            try:
                with self._in_use:
                    yield
            finally:
                with trio.CancelScope(shield=True):
                    await self._stop(process)
                    await self._last_read.allow(LAST_READ_SECONDS)
        if self._in_use.cancelled_caught:
            raise self._exit_error(process)

    async def _serve_pipes(self, process: trio.Process) -> None:
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018 (it only narrows the types)
        with self._last_read.reading():
            async with process.stdout, process.stderr, trio.open_nursery() as nursery:
                nursery.start_soon(self._write_input, process.stdin)
                nursery.start_soon(self._read_output)
                nursery.start_soon(self._read_stderr, process.stderr)
                async with trio.open_nursery() as watching:
                    watching.start_soon(self._watch.run)
                    await process.wait()
                    watching.cancel_scope.cancel()
                self._give_up()

    async def _write_input(self, stdin: trio.abc.SendStream) -> None:
        async with stdin:
            with suppress(trio.BrokenResourceError):
                while self._input or not self._input_ended:
                    await self._input_waiting.wait()
                    self._input_waiting = trio.Event()
                    while self._input:
                        self._input_bytes -= self._input[0].size
                        for piece in self._input.popleft().pieces():
                            await stdin.send_all(piece)

    async def _read_output(self) -> None:
        while chunk := await self._pipe.read():
            if lines := self._lines_in(chunk):
                with self._last_read.paused():
                    await self._emit(lines)
                if self._launch.pace:
                    await self._launch.pace(self._pipe)
        with self._last_read.paused():
            await self._emit(self._reader.finish())
        self._give_up()

    def _lines_in(self, chunk: bytes) -> Sequence[Line]:
        """Translates a read. The watch hears of calls and turns' ends, and may warn before such an end."""
        lines = self._reader.feed(chunk)
        if self._in_use.cancelled_caught:  # An agent whose launcher died says `interrupted`, but has failed.
            lines = [Line(raws, [it for it in bodies if not _is_interruption(it)]) for raws, bodies in lines]
        kinds = {type(body) for _raws, bodies in lines for body in bodies}
        if RunCompleted not in kinds:
            if ToolStarted in kinds or ToolCompleted in kinds:
                self._watch.note_tool_call()
            return lines
        followed = []
        for line in lines:
            for body in line.bodies:
                if type(body) in (ToolStarted, ToolCompleted):
                    self._watch.note_tool_call()
                elif type(body) is RunCompleted:
                    warning = self._watch.note_turn_end(is_interrupted=_is_interruption(body))
                    followed += [Line((), [warning])] if warning else []
            followed.append(line)
        return followed

    async def _read_stderr(self, stderr: trio.abc.ReceiveStream) -> None:
        with self._stderr_sender:
            async for chunk in stderr:
                self._stderr_tail = (self._stderr_tail + chunk)[-_STDERR_TAIL_BYTES:]
                with suppress(trio.WouldBlock):
                    self._stderr_sender.send_nowait(bytes(chunk[:_STDERR_TAIL_BYTES]))

    def _give_up(self, fault: str | None = None) -> None:
        if not self._in_use.cancel_called:
            self._fault = fault or "ended"
            self._in_use.cancel()

    async def _stop(self, process: trio.Process) -> None:
        tree = self._watch.look()
        self._input_ended = True
        self._input_waiting.set()
        with trio.move_on_after(EXIT_SECONDS):
            await process.wait()
        jobs = await host.stop_tree(process, tree, TERMINATE_SECONDS)
        self._watch.end()
        if jobs:
            await self.say(jobs_ended(jobs))

    def _exit_error(self, process: trio.Process) -> EyrieError:
        fault = self._fault or f"did not finish its handshake within {HANDSHAKE_SECONDS:g} s, and ended"
        ending = host.describe_exit(process.returncode or 0)
        message = f"{self._launch.program.name} ({self._launch.program.executable}) {fault} with {ending}."
        if stderr := _plain_text(self._stderr_tail):
            message += f" Its stderr ended with:\n{stderr}"
        return EyrieError("provider.crashed" if self._is_ready else "provider.failed", message)


async def run_briefly(launch: Launch, args: Sequence[str], seconds: float) -> str:
    """Runs an agent's program once, with its input closed, and returns the start of its output.

    A program that cannot start prints nothing. One that takes too long is stopped.
    """
    output = run.Capture(bytearray(), slice(_READ_BYTES, None))
    errors = run.Capture(bytearray(), slice(None))
    with trio.move_on_after(seconds), suppress(EyrieError), _starting(launch, args, {}) as (argv, env):
        await run.run_to_exit(argv, launch.cwd, env, b"", output, errors, launch.roster, stops_jobs=True)
    return output.data.decode(errors="replace")


@contextmanager
def _starting(
    launch: Launch, args: Sequence[str], defaults: Mapping[str, str]
) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Gives the command line and the environment of an agent, and explains a failure to start it."""
    program, cwd = launch.program, launch.cwd
    if not os.path.isdir(cwd):
        advice = "Restore it, or give the session another cwd with session.update"
        raise EyrieError("workingDir.missing", f"The working directory {cwd} no longer exists. {advice}.")
    env = environment.inherit(launch.environment, {**defaults, **program.env})
    executable = environment.locate(program, env)
    try:
        yield [*host.command_for(executable, env), *program.args, *args], {**env, "PWD": cwd}
    except (OSError, ValueError) as error:
        raise EyrieError("provider.failed", f"{program.name} ({executable}) cannot start: {error}") from None


def _plain_text(printed: bytes) -> str:
    return _COLOUR_CODE.sub("", printed.decode(errors="replace")).strip()


def _is_interruption(body: Body) -> bool:
    return type(body) is RunCompleted and body.status == "interrupted"
