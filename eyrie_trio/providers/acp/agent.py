"""An ACP agent's process: its handshake, and the session's calls as requests."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final

import trio

from eyrie_trio.concurrency import open_plain_nursery
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import BACKGROUND, Body, Notice, SessionUpdated
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.signals import NoRaw, Remember
from eyrie_trio.providers import versions
from eyrie_trio.providers.acp import modes, outcomes, outgoing
from eyrie_trio.providers.acp.builtins import profile_for
from eyrie_trio.providers.acp.profile import Profile
from eyrie_trio.providers.acp.translator import Translator
from eyrie_trio.providers.contract import (
    Agent,
    ApprovalAnswer,
    ContextLostError,
    Emit,
    InputAnswers,
    Launch,
    Prompt,
    ProviderInfo,
    discard,
)
from eyrie_trio.providers.jsonrpc import Fields, JsonRpc, RpcError
from eyrie_trio.providers.process import AgentProcess
from eyrie_trio.providers.trust import skipped_notices

REPLAY_SILENCE_SECONDS: Final = 2.0  # Some agents begin to replay, or go on, after they have answered a load.
COMMANDS_SECONDS: Final = 3.0  # The list follows a new session, if the agent has one.
SILENT_TURN_SECONDS: Final = 20.0  # OpenCode and Qwen Code retry a failing API without a word.

_NOT_A_COMMAND: Final = "[The message follows.]\n"


@asynccontextmanager
async def connect(launch: Launch, emit: Emit) -> AsyncIterator["AcpAgent"]:
    async with _started(launch, emit) as (process, agent):
        await agent.shake_hands()
        process.ready()
        async with open_plain_nursery() as nursery:
            nursery.start_soon(agent.watch_silence)
            try:
                yield agent
            finally:
                nursery.cancel_scope.cancel()
                agent.cancel_turn()  # At a bare end of input, Gemini CLI calls the model once more.


async def probe(launch: Launch) -> ProviderInfo:
    async with _started(launch, discard) as (_process, agent):
        return await agent.info()


@asynccontextmanager
async def _started(launch: Launch, emit: Emit) -> AsyncIterator[tuple[AgentProcess, "AcpAgent"]]:
    with TemporaryDirectory(prefix="eyrie-", ignore_cleanup_errors=True) as scratch:
        profile = profile_for(launch, Path(scratch))
        program = launch.program._replace(env={**launch.program.env, **profile.env})
        process = AgentProcess(launch._replace(program=program), emit)
        agent = AcpAgent(launch, profile, process)
        async with versions.blaming_old_age(launch), process.running(profile.args, agent.receive):
            yield process, agent


class AcpAgent(Agent):
    """One conversation. It has one prompt in flight, since each agent makes something else of two."""

    _abilities: outgoing.Abilities

    def __init__(self, launch: Launch, profile: Profile, process: AgentProcess) -> None:
        self._launch = launch
        self._name = launch.program.name
        self._profile = profile
        self._process = process
        self._rpc = JsonRpc(process.send)
        self._translator = Translator(launch, self._profile, self._rpc.reply)
        self._session_id = ""
        self._silence = trio.CancelScope()
        self._mode_told_of: str | None = None

    def receive(self, message: Fields) -> Sequence[Body]:
        before = self._translator.turn
        bodies = self._rpc.receive(self._translator, message)
        if self._translator.turn is not before:
            self._look_for_silence()
        news = self._translator.settings.take_news()
        return [*news, *bodies] if news else bodies

    async def shake_hands(self) -> None:
        await self._initialize()
        await self._open_session()
        await self.configure(self._launch.options)  # After a resume too: agents forget their mode.

    async def info(self) -> ProviderInfo:
        await self._initialize()
        try:
            await self._open_session()
        except EyrieError as error:
            if error.code != "provider.unauthenticated":
                raise
            auth = shapes.Auth(status="required", hint=error.message)
        else:
            auth = shapes.Auth(status="ok")
            await self._commands()
            if self._abilities.deletes:
                with suppress(RpcError):
                    await self._rpc.request("session/delete", {"sessionId": self._session_id})
        capabilities = outgoing.capabilities(images=self._abilities.takes_images)
        return ProviderInfo(capabilities, self.options(), auth, self._abilities.version)

    async def prompt(self, run_id: str, prompt: Prompt) -> None:
        params = {
            "sessionId": self._session_id,
            "prompt": self._abilities.content(await self._heeded(prompt)),
        }
        if self._translator.turn is None:
            # Not sooner: a conversation with no prompt cannot be loaded again.
            known = [] if self._launch.resume else [SessionUpdated(provider_session_id=self._session_id)]
            folder = Remember("folder", self._launch.cwd)
            await self._process.say(*known, folder, *_trust_notices(self._launch, self._profile))
        await self._tell_of_unverified_mode()
        await self._end_background()
        turn = self._translator.begin(run_id)
        self._rpc.call("session/prompt", params, partial(self._translator.end, turn))
        self._look_for_silence()

    async def control(self, run_id: str, command: str, args: Mapping[str, Any]) -> None:
        raise outgoing.unsupported(self._name, f"run the control command {command!r}")

    async def steer(self, run_id: str, prompt: Prompt) -> None:
        raise outgoing.unsupported(self._name, "take a message during a turn. Use queue.add")

    async def interrupt(self, run_id: str) -> None:
        if self._translator.turn and self._translator.turn.run_id == run_id:
            self.cancel_turn()
            await self._end_background()  # No reply will confirm its end.

    async def configure(self, options: AgentOptions) -> bool:
        known, turn = self._translator.settings, self._translator.turn
        launched, old_mode, old_agent_mode = self._launch.options.mode, known.mode, known.agent_mode_name()
        with closing(known.changes(options)) as changes:
            for change in changes:
                params = {"sessionId": self._session_id, **change.params}
                await self._request(change.method, params, partial(known.on_changed, change))
        suits = options.mode == launched or {options.mode, launched}.isdisjoint(self._profile.launch_modes)
        is_in_force = suits and (self._profile.switches_mid_turn or known.agent_mode_name() == old_agent_mode)
        if turn and turn.is_open and not is_in_force and modes.may_be_stricter(options.mode, old_mode):
            await self._process.say(modes.deferred(self._name, options.mode))
        return suits

    def answer_approval(self, approval_id: str, answer: ApprovalAnswer) -> None:
        if self._translator.requests.answer_approval(approval_id, answer) and answer.decision == "cancel":
            self.cancel_turn()

    def answer_input(self, input_id: str, answers: InputAnswers) -> None:
        self._translator.requests.answer_input(input_id, answers)

    def options(self) -> shapes.SessionOptions:
        return self._translator.settings.options()

    def cancel_turn(self) -> None:
        turn = self._translator.turn
        if turn and turn.is_open and not turn.is_cancelled:
            turn.is_cancelled = True
            self._rpc.notify("session/cancel", {"sessionId": self._session_id})
            self._translator.requests.cancel()

    async def watch_silence(self) -> None:
        """Long silence is reported, once in a turn. It ends background work, which has no other end."""
        while True:
            with self._silence:
                await trio.sleep_forever()
            self._silence = trio.CancelScope()
            turn = self._translator.turn
            if turn is None or not turn.is_open:
                continue
            if turn.has_spoken or turn.is_in_tool_call() or self._translator.requests.has_questions():
                turn.has_spoken = False
                self._look_for_silence()
            elif turn.run_id == BACKGROUND:
                await self._end_background()
            else:
                text = (
                    f"{self._name} has said nothing for {SILENT_TURN_SECONDS:g} s. Its model may be slow, "
                    "or it may be retrying an API that is unreachable or out of quota."
                )
                await self._process.say(Notice("info", "provider.silent", text, run_id=turn.run_id))

    async def _tell_of_unverified_mode(self) -> None:
        known = self._translator.settings
        if self._profile.asking_mode is None and self._mode_told_of != known.mode in ("ask", "acceptEdits"):
            self._mode_told_of = known.mode
            await self._process.say(modes.unverified(self._name, known.mode, known.agent_mode_name()))

    async def _commands(self) -> list[str]:
        with trio.move_on_after(COMMANDS_SECONDS):
            while self._translator.settings.commands is None:  # noqa: ASYNC110 (translators set no event)
                await trio.sleep(0.05)
        return [command["name"] for command in self._translator.settings.commands or ()]

    async def _heeded(self, prompt: Prompt) -> Prompt:
        """A prompt that only looks like a command, as one that starts with a path does, is not to be lost."""
        text = "".join(part for part in prompt if isinstance(part, str)).lstrip()
        if self._profile.unlisted_commands is None or not text.startswith("/"):
            return prompt
        is_command = text.split()[0][1:] in [*self._profile.unlisted_commands, *await self._commands()]
        return prompt if is_command else [_NOT_A_COMMAND, *prompt]

    def _look_for_silence(self) -> None:
        self._silence.deadline = trio.current_time() + SILENT_TURN_SECONDS

    async def _end_background(self) -> None:
        while bodies := self._translator.end_background():  # More may begin while this is being logged.
            await self._process.say(*bodies)

    async def _initialize(self) -> None:
        greeting = await self._request("initialize", outgoing.INITIALIZE)
        self._abilities = outgoing.Abilities(self._name, greeting)
        if self._abilities.version:
            await versions.require(self._launch, self._abilities.version)

    async def _open_session(self) -> None:
        servers = self._abilities.mcp_servers(self._launch.options.mcp_servers)
        params = {"cwd": self._launch.cwd, "mcpServers": servers}
        if resume := self._launch.resume:
            self._session_id = resume.provider_session_id
            result = await self._reopen(params | {"sessionId": self._session_id})
        else:
            result = await self._request("session/new", params)
        try:
            self._session_id = self._session_id or result["sessionId"]
            self._translator.settings.on_opened(result)
        except (KeyError, TypeError, AttributeError) as error:
            message = f"{self._name} opened a session with a reply that is not ACP: {error!r}."
            raise EyrieError("provider.failed", message) from None

    async def _reopen(self, params: Fields) -> Fields:
        # ACP ties a session to its folder: OpenCode accepts another `cwd`, and then looks for the first.
        has_moved = self._launch.memo.get("folder", self._launch.cwd) != self._launch.cwd
        if has_moved or not (self._abilities.resumes or self._abilities.loads):
            raise ContextLostError
        method = "session/resume" if self._abilities.resumes else "session/load"
        try:
            result = await self._rpc.request(method, params)
        except RpcError as error:
            failure = outcomes.failure(self._name, self._profile, error)
            if error.rpc_code == outcomes.NOT_FOUND or await self._means_gone(failure):
                raise ContextLostError from error
            raise failure from None
        seen = -1
        is_over = self._abilities.resumes or self._profile.replays_before_reply
        while not is_over and seen != self._translator.history_seen:
            seen = self._translator.history_seen
            await trio.sleep(REPLAY_SILENCE_SECONDS)
        return result

    async def _means_gone(self, refusal: EyrieError) -> bool:
        """Few agents have a code for an unknown id, and a passing fault must not cost the conversation."""
        if self._profile.unknown_session:
            return bool(self._profile.unknown_session.search(refusal.message))
        if refusal.code != "provider.failed":
            return False
        # With no list to look in, going on afresh is the only way not to fail every turn from now on.
        return not (self._abilities.lists and await self._is_listed())

    async def _is_listed(self) -> bool:
        params = {"cwd": self._launch.cwd}
        while True:  # The handshake's deadline bounds it. Titles repeat prompts, so no page is kept raw.
            page = await self._request("session/list", params, lambda _page: [NoRaw()])
            if any(listed.get("sessionId") == self._session_id for listed in page.get("sessions", ())):
                return True
            if not page.get("nextCursor"):
                return False
            params = params | {"cursor": page["nextCursor"]}

    async def _request(
        self,
        method: str,
        params: Mapping[str, Any],
        on_result: Callable[[Fields], Sequence[Body]] | None = None,
    ) -> Fields:
        try:
            return await self._rpc.request(method, params, on_result)
        except RpcError as error:
            raise outcomes.failure(self._name, self._profile, error) from None


def _trust_notices(launch: Launch, profile: Profile) -> list[Notice]:
    name = launch.program.name
    if launch.trusted:
        return []
    if profile.trust is None:
        risk = f"{name} decides for itself which of its hooks and servers run"
        return [Notice("warning", "project.untrusted", f"This project is not trusted, but {risk}.")]
    notices = skipped_notices(launch.cwd, profile.trust.settings, profile.trust.instructions)
    if profile.trust.stops_all_mcp and launch.options.mcp_servers:
        text = f"{name} starts no MCP server, not even the session's, until the project is trusted."
        notices.append(Notice("warning", "mcp.failed", text))
    return notices
