"""The ACP agent, which starts the process, opens a conversation, and passes the session's calls on."""

import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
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
from eyrie_trio.protocol.requests import Answer
from eyrie_trio.protocol.signals import NoRaw, Remember
from eyrie_trio.providers import contract
from eyrie_trio.providers.acp import outgoing, results
from eyrie_trio.providers.acp.builtins import profile_for
from eyrie_trio.providers.acp.outgoing import NOT_A_COMMAND
from eyrie_trio.providers.acp.profile import Profile
from eyrie_trio.providers.acp.settings import AgentSettings, may_be_stricter
from eyrie_trio.providers.acp.translator import DELTA_MARK, Translator, Turn
from eyrie_trio.providers.common import tool_server, versions
from eyrie_trio.providers.common.approvals import cannot_deny, deferred_denial
from eyrie_trio.providers.common.jsonrpc import Fields, JsonRpc, RpcError, Send, fields_of, objects_in
from eyrie_trio.providers.common.notices import native_events, untrusted_project_notices
from eyrie_trio.providers.common.process import AgentProcess, run_briefly
from eyrie_trio.providers.contract import ContextLostError, Launch

_FOLDER: Final = "folder"
_OFFER: Final = "offer"
_OFFERED: Final = ("modes", "models", "configOptions")
_FORK_HINT: Final = "If this keeps failing, fork the session: the fork goes on with a transcript."
_SESSION: Final = r"(session|thread|conversation)( id)?(:? \S+)?"
_UNKNOWN_SESSION: Final = re.compile(
    rf"((no such|unknown) {_SESSION}|{_SESSION} (not found|does not exist)(:? \S+)?)\.?", re.IGNORECASE
)

REPLAY_SILENCE_SECONDS: Final = 2.0  # Some agents begin to replay, or go on, after they have answered a load.
COMMANDS_SECONDS: Final = 3.0  # An agent that has commands lists them soon after a session opens.
SILENT_TURN_SECONDS: Final = 20.0  # OpenCode and Qwen Code retry a failing API without a word.
DELETE_SECONDS: Final = 3.0
DELETE_COMMAND_SECONDS: Final = 10.0


class Conversation:
    abilities: outgoing.Abilities

    def __init__(self, launch: Launch, profile: Profile, rpc: JsonRpc) -> None:
        self.id = ""
        self.may_be_replaying = False
        self._launch = launch
        self._name = launch.program.name
        self._profile = profile
        self._rpc = rpc
        self._offer: Fields = {}

    async def greet(self) -> outgoing.Abilities:
        greeting = await self.request("initialize", outgoing.INITIALIZE)
        self.abilities = outgoing.Abilities(self._name, self._profile, greeting)
        if self.abilities.version:
            await versions.require(self._launch, self.abilities.version)
        return self.abilities

    async def open(self, settings: AgentSettings, servers: Sequence[shapes.McpServer]) -> None:
        params = self.abilities.opening(self._launch, servers)
        if resume := self._launch.resume:
            self.id = resume.provider_session_id
            result = await self._reopen(params | {"sessionId": self.id})
        else:
            result = await self.request("session/new", params)
        try:
            self.id = self.id or result["sessionId"]
            if resume:  # The reply to a resume may omit the agent's options, and never has their defaults.
                settings.on_offered_before(self._launch.memo.get(_OFFER, {}))
            settings.on_opened(result)
        except (KeyError, TypeError, AttributeError) as error:
            message = f"{self._name} opened a session with a reply that is not ACP: {error!r}."
            raise EyrieError("provider.failed", message) from None
        self._offer = {key: result[key] for key in _OFFERED if result.get(key)}

    def resume_data(self) -> list[Body]:
        """Returns what to store so that a later process can reopen the conversation."""
        if self._launch.resume:
            return [Remember(_FOLDER, self._launch.cwd)]
        memo: Fields = dict.fromkeys(self._launch.memo)  # This clears a lost conversation's memo.
        memo[_FOLDER] = self._launch.cwd
        if self._offer and self._profile.asking_mode is None:
            memo[_OFFER] = self._offer
        return [SessionUpdated(provider_session_id=self.id), *(Remember(*entry) for entry in memo.items())]

    async def delete(self) -> None:
        if self.id and self.abilities.deletes:
            with suppress(RpcError):
                await self._rpc.request("session/delete", {"sessionId": self.id})

    async def account(self) -> shapes.Account | None:
        if self.abilities.tells_account:
            with suppress(RpcError):
                for account in objects_in((await self._rpc.request("auth/status", {})).get("accounts")):
                    label = account.get("email") or account.get("label")
                    if label and account.get("active", True):
                        return shapes.Account(label=str(label))
        return None

    async def request(
        self,
        method: str,
        params: Mapping[str, Any],
        on_result: Callable[[Fields], Sequence[Body]] | None = None,
    ) -> Fields:
        try:
            return await self._rpc.request(method, params, on_result)
        except RpcError as error:
            raise results.failure(self._name, self._profile, error) from None

    async def _reopen(self, params: Fields) -> Fields:
        # ACP ties a session to its folder: OpenCode accepts another `cwd`, and then looks for the first.
        has_moved = self._launch.memo.get(_FOLDER, self._launch.cwd) != self._launch.cwd
        can_reopen = self.abilities.resumes or self.abilities.loads
        if has_moved or self._launch.options.ephemeral or not can_reopen:
            raise ContextLostError
        self.may_be_replaying = not (self.abilities.resumes or self._profile.replays_before_reply)
        method = "session/resume" if self.abilities.resumes else "session/load"
        try:
            return await self._rpc.request(method, params)
        except RpcError as error:
            failure = results.failure(self._name, self._profile, error)
            if await self._means_gone(error, failure):
                raise ContextLostError from error
            raise EyrieError(failure.code, f"{failure.message}\n{_FORK_HINT}") from None

    async def _means_gone(self, error: RpcError, failure: EyrieError) -> bool:
        """Whether the conversation is gone for good. Few agents have an error code for that."""
        wording = self._profile.unknown_session or _UNKNOWN_SESSION
        if wording.fullmatch(results.cause_of(error).strip()):
            return True
        if self.abilities.lists and failure.code == "provider.failed":
            return not await self._is_listed()
        return error.rpc_code == results.NOT_FOUND

    async def _is_listed(self) -> bool:
        params = {"cwd": self._launch.cwd}
        while True:  # The handshake's deadline ends this. Pages are not kept raw: titles repeat prompts.
            page = await self.request("session/list", params, lambda _page: [NoRaw()])
            if any(listed.get("sessionId") == self.id for listed in page.get("sessions", ())):
                return True
            if not page.get("nextCursor"):
                return False
            params = params | {"cursor": page["nextCursor"]}


@asynccontextmanager
async def connect(launch: contract.Launch, emit: contract.Emit) -> AsyncIterator["AcpAgent"]:
    async with AsyncExitStack() as afterwards, _started(launch, emit) as (process, agent, servers):
        afterwards.push_async_callback(agent.delete_if_unused)
        await agent.shake_hands(servers)
        process.ready()
        async with open_plain_nursery() as nursery:
            nursery.start_soon(agent.watch_silence)
            try:
                yield agent
            finally:
                nursery.cancel_scope.cancel()
                agent.cancel_turn()  # At a bare end of input, Gemini CLI calls the model once more.
                if launch.options.ephemeral or agent.is_unused():
                    with trio.move_on_after(DELETE_SECONDS, shield=True):
                        await agent.conversation.delete()


async def probe(launch: contract.Launch) -> contract.ProviderInfo:
    async with _started(launch, contract.discard) as (_process, agent, _servers):
        return await agent.info()


@asynccontextmanager
async def _started(
    launch: contract.Launch, emit: contract.Emit
) -> AsyncIterator[tuple[AgentProcess, "AcpAgent", list[shapes.McpServer]]]:
    async with AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="eyrie-", ignore_cleanup_errors=True)))
        profile = profile_for(launch, scratch)
        if launch.options.policy.get("deny") and profile.bypasses_deny:
            raise cannot_deny(launch.program.name, profile.bypasses_deny)
        program = launch.program._replace(env={**launch.program.env, **profile.env})
        process = AgentProcess(launch._replace(program=program), emit, DELTA_MARK)
        agent, servers = AcpAgent(launch, profile, process), list(launch.options.mcp_servers)
        if launch.options.tools:
            address = scratch / "tools"
            relay = tool_server.serving_relay(address, agent.serve_tools, process.say)
            await stack.enter_async_context(relay)
            servers.append(tool_server.relay_server(tool_server.SERVER_NAME, address))
        args = [*profile.args, *launch.options.native.get("args", ())]
        async with versions.checking_version_on_failure(launch), process.running(args, agent.receive):
            yield process, agent, servers


class AcpAgent(contract.Agent):
    """One process with one conversation. It takes one prompt at a time, since agents differ on a second."""

    def __init__(self, launch: contract.Launch, profile: Profile, process: AgentProcess) -> None:
        self._launch = launch
        self._name = launch.program.name
        self._profile = profile
        self._process = process
        self._rpc = JsonRpc(process.send)
        self._translator = Translator(launch, profile, self._rpc.reply)
        self._settings, self._requests = self._translator.settings, self._translator.requests
        self._instructions = self._translator.instructions
        self.pending = self._requests.pending
        self.conversation = Conversation(launch, profile, self._rpc)
        self._silence = trio.CancelScope()
        self._commands_due = 0.0
        self.terminal_commands = profile.terminal_commands

    def receive(self, message: Fields) -> Sequence[Body]:
        before, history_seen = self._translator.turn, self._translator.history_seen
        bodies = self._rpc.receive(self._translator, message)
        if self._translator.turn is not before:
            self._restart_silence_timer()
        news = self._settings.take_unlogged()
        if wanted := self._launch.options.native.get("events"):
            is_replay = before is None and history_seen != self._translator.history_seen
            params = message.get("params")
            kind = fields_of(fields_of(params).get("update")).get("sessionUpdate")
            news += [] if is_replay else native_events([kind, message.get("method")], wanted, params)
        return [*news, *bodies] if news else bodies

    def serve_tools(self, send: Send, message: Fields) -> Sequence[Body]:
        if bodies := self._translator.on_tool_server_message(send, message):
            self._silence.deadline = min(self._silence.deadline, trio.current_time() + SILENT_TURN_SECONDS)
        return bodies

    async def shake_hands(self, servers: Sequence[shapes.McpServer]) -> None:
        await self.conversation.greet()
        await self.conversation.open(self._settings, servers)
        self._commands_due = trio.current_time() + COMMANDS_SECONDS
        seen = -1
        while self.conversation.may_be_replaying and seen != self._translator.history_seen:
            seen = self._translator.history_seen
            await trio.sleep(REPLAY_SILENCE_SECONDS)
        await self.configure(self._launch.options)  # After a resume too: agents forget their mode.

    async def info(self) -> contract.ProviderInfo:
        abilities = await self.conversation.greet()
        try:
            await self.conversation.open(self._settings, [])
        except EyrieError as error:
            if error.code != "provider.unauthenticated":
                raise
            auth = shapes.Auth(status="required", hint=error.message)
        else:
            auth = shapes.Auth(status="ok")
            await self._commands()
            await self.conversation.delete()
        if command := abilities.login_command(self._launch.program):
            auth["command"] = command
        account = await self.conversation.account()
        return contract.ProviderInfo(abilities.capabilities, self.options(), auth, abilities.version, account)

    async def prompt(self, run_id: str, prompt: contract.Prompt) -> None:
        name, _arguments = contract.command_in(prompt)
        unsent, unlisted = self._unsent_instructions(), self._profile.unlisted_commands
        preface = unsent or (NOT_A_COMMAND if name is not None and unlisted is not None else None)
        if preface and name and name in [*(unlisted or ()), *await self._commands()]:
            preface = unsent = None  # Nothing may come before a command.
        content = self.conversation.abilities.content([preface, *prompt] if preface else prompt)
        if preface or not all(isinstance(part, str) for part in prompt):
            self._translator.ignore_as_title(content)
        if self._translator.turn is None:  # A conversation with no prompt cannot be loaded again.
            await self._process.say(*self.conversation.resume_data(), *self._trust_notices())
            if self._has_system_prompt():
                await self._process.say(self._instructions.mark_sent())
        await self._process.say(*self._settings.unverified_mode_notices())
        await self._end_background()
        turn = self._translator.begin(run_id)
        turn.command, turn.has_instructions = name, bool(unsent)
        extra = self._launch.options.native.get("turn", {})
        params = {**extra, "sessionId": self.conversation.id, "prompt": content}
        if not self._profile.stops_commands:
            self._process.note_commands()
        self._rpc.call("session/prompt", params, partial(self._end_turn, turn))
        self._restart_silence_timer()

    async def call_native(self, method: str, params: Mapping[str, Any]) -> Any:
        outgoing.NATIVE_RULES.check_method(method)
        return await self.conversation.request(method, {"sessionId": self.conversation.id, **params})

    async def interrupt(self, run_id: str) -> None:
        if self._translator.turn and self._translator.turn.run_id == run_id:
            self.cancel_turn()
            await self._end_background()  # Background work has no prompt, so no reply will end it.

    async def configure(self, options: AgentOptions) -> bool:
        known, turn = self._settings, self._translator.turn
        self._requests.gate.options = options
        launched, old_mode, old_agent_mode = self._launch.options.mode, known.mode, known.agent_mode_name()
        with closing(known.changes(options)) as changes:
            for change in changes:
                params = {"sessionId": self.conversation.id, **change.params}
                await self.conversation.request(change.method, params, partial(known.on_changed, change))
        suits = options.mode == launched or {options.mode, launched}.isdisjoint(self._profile.launch_modes)
        is_in_force = suits and (self._profile.switches_mid_turn or known.agent_mode_name() == old_agent_mode)
        if turn and turn.is_open and not is_in_force and may_be_stricter(options.mode, old_mode):
            text = f"{self._name} may keep its old mode until the next turn."
            text += f" To be in {options.mode!r} now, interrupt this one."
            await self._process.say(Notice("warning", "mode.deferred", text))
        lacks_rules = options.policy.get("deny") != self._launch.options.policy.get("deny")
        if lacks_rules and options.policy.get("deny") and turn and turn.is_open:
            await self._process.say(deferred_denial())
        return suits and not lacks_rules

    def answer(self, request_id: str, answer: Answer) -> None:
        was_waiting = request_id in self.pending
        super().answer(request_id, answer)
        if was_waiting and isinstance(answer, contract.ApprovalAnswer) and answer.decision == "cancel":
            self.cancel_turn()

    def options(self) -> shapes.SessionOptions:
        return self._settings.options()

    async def until_options_known(self) -> None:
        with trio.move_on_at(self._commands_due):
            await self._commands()

    def is_unused(self) -> bool:
        """Whether the conversation is new and has had no prompt, so that no later process will open it."""
        return bool(self.conversation.id) and not self._launch.resume and self._translator.turn is None

    async def delete_if_unused(self) -> None:
        """Deletes an unused conversation with the agent's own command, once its process has ended."""
        program, args = self._launch.program, self._profile.delete_args
        if not (args and self.is_unused() and "acp" in program.args) or self._launch.options.ephemeral:
            return
        launcher = program.args[: program.args.index("acp")]
        program = program._replace(args=launcher, env={**program.env, **self._profile.env})
        launch = self._launch._replace(program=program)
        with trio.CancelScope(shield=True):
            await run_briefly(launch, [*args, self.conversation.id], DELETE_COMMAND_SECONDS)

    def cancel_turn(self) -> None:
        turn = self._translator.turn
        if turn and turn.is_open and not turn.is_cancelled:
            turn.is_cancelled = True
            self._rpc.notify("session/cancel", {"sessionId": self.conversation.id})
            self.pending.cancel()

    async def watch_silence(self) -> None:
        """Warns once when a turn is silent for long. Silence ends background work, as nothing else does."""
        while True:
            with self._silence:
                await trio.sleep_forever()
            self._silence = trio.CancelScope()
            turn = self._translator.turn
            if turn is None or not turn.is_open:
                continue
            if turn.has_spoken or turn.is_in_tool_call() or self._requests.has_questions():
                turn.has_spoken = False
                self._requests.tool_server.report_progress()
                self._restart_silence_timer()
            elif turn.run_id == BACKGROUND:
                await self._end_background()
            else:
                text = (
                    f"{self._name} has said nothing for {SILENT_TURN_SECONDS:g} s. Its model may be slow, "
                    "or it may be retrying an API that is unreachable or out of quota."
                )
                await self._process.say(Notice("info", "provider.silent", text, run_id=turn.run_id))

    def _end_turn(self, turn: Turn, reply: Fields | RpcError) -> list[Body]:
        if turn.is_cancelled and not self._profile.stops_commands and turn.has_run_commands():
            self._process.stop_commands_since_noted()
        return self._translator.end(turn, reply)

    def _trust_notices(self) -> list[Body]:
        launch, trust = self._launch, self._profile.trust
        if launch.trusted:
            return []
        if trust is None:
            risk = f"{self._name} decides for itself which of its hooks and servers run"
            return [Notice("warning", "project.untrusted", f"This project is not trusted, but {risk}.")]
        notices = untrusted_project_notices(launch, trust.settings, trust.instructions)
        if trust.stops_all_mcp and (launch.options.mcp_servers or launch.options.tools):
            text = f"{self._name} lacks the session's MCP servers and tools until the project is trusted."
            notices.append(Notice("warning", "mcp.failed", text))
        return notices

    def _has_system_prompt(self) -> bool:
        """Whether a system prompt holds the instructions. Codex ignores a changed one on a resume."""
        return self.conversation.abilities.takes_system_prompt and not self._launch.resume

    def _unsent_instructions(self) -> str | None:
        has_them = "instructions" in self._profile.handled_options or self._has_system_prompt()
        return None if has_them else self._instructions.unsent()

    async def _commands(self) -> list[str]:
        with trio.move_on_after(COMMANDS_SECONDS):
            while self._settings.commands is None:  # noqa: ASYNC110 (translators set no event)
                await trio.sleep(0.05)
        return [command["name"] for command in self._settings.commands or ()]

    def _restart_silence_timer(self) -> None:
        self._silence.deadline = trio.current_time() + SILENT_TURN_SECONDS

    async def _end_background(self) -> None:
        await self._process.pass_on_held_text()
        while bodies := self._translator.end_background():  # More may begin while this is being logged.
            await self._process.say(*bodies)
