"""Greeting an agent, and opening its conversation, new or old."""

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
from eyrie_trio.providers.common.jsonrpc import Fields, JsonRpc, RpcError, objects_in
from eyrie_trio.providers.contract import ContextLostError, Launch

_FOLDER: Final = "folder"
_OFFER: Final = "offer"
_OFFERED: Final = ("modes", "models", "configOptions")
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

    async def greet(self) -> None:
        greeting = await self.request("initialize", outgoing.INITIALIZE)
        self.abilities = outgoing.Abilities(self._name, self._profile, greeting)

    async def open(self, settings: AgentSettings, servers: Sequence[shapes.McpServer]) -> None:
        params = self.abilities.opening(self._launch, servers)
        if resume := self._launch.resume:
            self.id = resume.provider_session_id
            result = await self._reopen(params | {"sessionId": self.id})
        else:
            result = await self.request("session/new", params)
        try:
            self.id = self.id or result["sessionId"]
            if resume:  # The reply may leave out what it offers, and never has its defaults.
                settings.on_offered_before(self._launch.memo.get(_OFFER, {}))
            settings.on_opened(result)
        except (KeyError, TypeError, AttributeError) as error:
            message = f"{self._name} opened a session with a reply that is not ACP: {error!r}."
            raise EyrieError("provider.failed", message) from None
        self._offer = {key: result[key] for key in _OFFERED if result.get(key)}

    def keepsakes(self) -> list[Body]:
        """What a later process needs to open it again."""
        if self._launch.resume:
            return [Remember(_FOLDER, self._launch.cwd)]
        memo: Fields = dict.fromkeys(self._launch.memo)  # That of a conversation that was lost is forgotten.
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
        if (
            has_moved
            or self._launch.options.ephemeral
            or not (self.abilities.resumes or self.abilities.loads)
        ):
            raise ContextLostError
        self.may_be_replaying = not (self.abilities.resumes or self._profile.replays_before_reply)
        try:
            return await self._rpc.request(
                "session/resume" if self.abilities.resumes else "session/load", params
            )
        except RpcError as error:
            failure = results.failure(self._name, self._profile, error)
            if await self._means_gone(error, failure):
                raise ContextLostError from error
            hint = (
                "If it never opens this conversation again, a fork of the session goes on with a transcript."
            )
            raise EyrieError(failure.code, f"{failure.message}\n{hint}") from None

    async def _means_gone(self, error: RpcError, failure: EyrieError) -> bool:
        """Few agents have a code for an unknown id, and a passing fault must not cost the conversation."""
        wording = self._profile.unknown_session or _UNKNOWN_SESSION
        if wording.fullmatch(results.cause_of(error).strip()):
            return True
        if self.abilities.lists and failure.code == "provider.failed":
            return not await self._is_listed()
        return error.rpc_code == results.NOT_FOUND

    async def _is_listed(self) -> bool:
        params = {"cwd": self._launch.cwd}
        while True:  # The handshake's deadline bounds it. Titles repeat prompts, so no page is kept raw.
            page = await self.request("session/list", params, lambda _page: [NoRaw()])
            if any(listed.get("sessionId") == self.id for listed in page.get("sessions", ())):
                return True
            if not page.get("nextCursor"):
                return False
            params = params | {"cursor": page["nextCursor"]}
