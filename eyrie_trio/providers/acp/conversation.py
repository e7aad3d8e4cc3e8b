"""Greets an agent, and opens a new conversation or reopens an earlier one."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Final

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import Body, SessionUpdated
from eyrie_trio.protocol.signals import NoRaw, Remember
from eyrie_trio.providers.acp import outgoing, results
from eyrie_trio.providers.acp.profile import Profile
from eyrie_trio.providers.acp.settings import AgentSettings
from eyrie_trio.providers.common import versions
from eyrie_trio.providers.common.jsonrpc import Fields, JsonRpc, RpcError, objects_in
from eyrie_trio.providers.contract import ContextLostError, Launch

_FOLDER: Final = "folder"
_OFFER: Final = "offer"
_OFFERED: Final = ("modes", "models", "configOptions")
_FORK_HINT: Final = "If this keeps failing, fork the session: the fork goes on with a transcript."
_SESSION: Final = r"(session|thread|conversation)( id)?(:? \S+)?"
_UNKNOWN_SESSION: Final = re.compile(
    rf"((no such|unknown) {_SESSION}|{_SESSION} (not found|does not exist)(:? \S+)?)\.?", re.IGNORECASE
)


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
