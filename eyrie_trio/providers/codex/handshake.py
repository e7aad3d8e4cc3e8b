"""The handshake: asking Codex what it offers, then starting, resuming or forking the session's thread."""

import hashlib
import re
import shlex
from contextlib import suppress
from itertools import takewhile
from operator import itemgetter
from pathlib import PurePath
from typing import Any, Final, NamedTuple

import orjson

from eyrie_trio import __version__
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Body, Notice
from eyrie_trio.protocol.signals import NoRaw, Remember
from eyrie_trio.providers.codex import permissions
from eyrie_trio.providers.codex.lifecycle import LATEST_TURN, Lifecycle
from eyrie_trio.providers.codex.reports import LOGIN_HINT
from eyrie_trio.providers.codex.translator import Translator
from eyrie_trio.providers.common import versions
from eyrie_trio.providers.common.jsonrpc import Fields, JsonRpc, RpcError
from eyrie_trio.providers.contract import ContextLostError, Launch, Program

_ACCOUNT_LABELS: Final = {"apiKey": "API key", "amazonBedrock": "Amazon Bedrock", "gcp": "Google Cloud"}

# Codex gives nearly every error the same code, so only the words tell that a thread or a turn is gone.
_GONE: Final = re.compile(
    r"no rollout found for (thread|conversation) id \S+|invalid (session|thread) id: .*"
    r"|(thread|turn) not found: \S+|invalid paginated history lineage for \S+: missing source rollout"
    r"|lastTurnId '\S+' (was not found|is not a persisted canonical turn) in the source thread"
    r"|failed to read thread: .*: rollout at .* is empty"
)
_DIVERGED: Final = (
    "Codex's own record of this conversation does not end where this log does. A turn was taken elsewhere, "
    "as with `codex resume`, or one of the two was restored from a backup. Codex goes on from its own record."
)
_REPLACED: Final = "These replace the instructions that the user's application gave earlier:\n\n"
_REWORDED: Final = "These replace the earlier descriptions of the application's tools:\n\n"
_WITHDRAWN: Final = "The instructions that the user's application gave earlier no longer apply."


class Greeting(NamedTuple):
    version: str | None
    auth: shapes.Auth
    account: shapes.Account | None
    catalogue: list[Fields]
    own: Fields
    """The user's own configuration, which fills in what the session leaves unset."""


async def greet(rpc: JsonRpc, launch: Launch) -> Greeting:
    client = {"name": "eyrie", "title": "Eyrie", "version": __version__}
    # Plan mode and ending a command are both among the experimental methods.
    params = {"clientInfo": client, "capabilities": {"experimentalApi": True}}
    hello = await ask_privately(rpc, "initialize", params)
    reported = re.match(r"[^/]*/(\S+)", hello.get("userAgent", ""))
    version = await versions.require(launch, reported[1] if reported else None)
    rpc.notify("initialized", {})

    login = await ask_privately(rpc, "account/read", {})
    own = await read_own_settings(rpc, launch)
    page = await ask_privately(rpc, "model/list", {})
    catalogue: list[Fields] = page["data"]
    while cursor := page.get("nextCursor"):
        page = await ask_privately(rpc, "model/list", {"cursor": cursor})
        catalogue += page["data"]
    if not own.get("model"):
        own["model"] = next((model["id"] for model in catalogue if model["isDefault"]), None)
    return Greeting(version, _auth(login, launch.program), _account(login.get("account")), catalogue, own)


async def read_own_settings(rpc: JsonRpc, launch: Launch) -> Fields:
    project = {"cwd": launch.cwd, "includeLayers": True} if launch.trusted else {}
    own = permissions.with_project_layers(await ask_privately(rpc, "config/read", project))
    if not launch.trusted:
        own = permissions.with_distrust(own, launch.cwd)
    return permissions.with_overrides(own, launch.options.native.get("start", {}).get("config"))


async def ask_privately(rpc: JsonRpc, method: str, params: Fields) -> Fields:
    """Sends a request, and keeps its reply out of the raw file, as it may hold the user's address or keys."""
    return await rpc.request(method, params, lambda _result: [NoRaw()])


def _auth(login: Fields, program: Program) -> shapes.Auth:
    command = shlex.join([program.executable, *program.args, "login"])
    if login.get("requiresOpenaiAuth") and not login.get("account"):
        return shapes.Auth(status="required", command=command, hint=LOGIN_HINT)
    return shapes.Auth(status="ok", command=command)


def _account(stored: Fields | None) -> shapes.Account | None:
    if not stored:
        return None
    kind: str = stored["type"]
    account = shapes.Account(label=stored.get("email") or _ACCOUNT_LABELS.get(kind, kind))
    return account | {"plan": stored["planType"]} if stored.get("planType") else account


async def open_thread(
    rpc: JsonRpc, translator: Translator, launch: Launch, params: Fields
) -> tuple[Fields, list[Body]]:
    """Starts, resumes or forks the thread. Returns Codex's reply, and the events to log.

    A thread keeps the tools and instructions that it began with. Their digests, called its `setup`, are
    stored for a resume and added to each checkpoint for a fork. Only a change in how a tool is called needs
    a new thread: the model is told of new descriptions and instructions.
    """
    options, resume, lifecycle = launch.options, launch.resume, translator.lifecycle
    signatures = _digest(sorted(map(_without_descriptions, options.tools), key=itemgetter("name")))
    wording = _digest(options.tools)
    tools = f"{signatures}.{wording}".strip(".")
    instructions = _digest(options.instructions, options.native.get("start", {}).get("developerInstructions"))
    lifecycle.setup = setup = f"/{tools}/{instructions}".rstrip("/")
    if not resume:
        return await rpc.request("thread/start", params, translator.thread_opened), [Remember("setup", setup)]

    stored = resume.fork_at or launch.memo.get("setup", "")
    turn_id, had_tools, had_instructions, *_ = f"{stored}//".split("/")
    if {signatures, wording}.isdisjoint(had_tools.split(".")):
        raise ContextLostError("Codex cannot change the tools of a thread.")
    opened = await _reopen(rpc, translator, resume.provider_session_id, turn_id, params)
    if had_instructions != instructions:
        text = _REPLACED + params["developerInstructions"] if instructions else _WITHDRAWN
        await inject(rpc, opened["thread"]["id"], "developer", text)
    if wording not in had_tools.split("."):
        text = _REWORDED + orjson.dumps(options.tools).decode()
        await inject(rpc, opened["thread"]["id"], "developer", text)
    bodies = [Remember("setup", setup), *translator.announce_thread()]

    known_ids = [] if resume.fork_at else launch.memo.get(LATEST_TURN, [])
    newest_ids = await _newest_turn_ids(rpc, lifecycle.thread_id)
    if known_ids and newest_ids and newest_ids[0] not in known_ids:
        bodies.append(Notice("warning", "context.diverged", _DIVERGED))
    lifecycle.latest_turn_ids = newest_ids
    return opened, [*bodies, Remember(LATEST_TURN, newest_ids)] if resume.fork_at else bodies


async def has_other_turns(rpc: JsonRpc, lifecycle: Lifecycle) -> bool:
    """Whether another process has added a turn to the open thread, which older versions allow."""
    known_ids = lifecycle.latest_turn_ids
    return bool(known_ids and set(await _newest_turn_ids(rpc, lifecycle.thread_id)).difference(known_ids))


async def inject(rpc: JsonRpc, thread_id: str, role: str, text: str) -> None:
    """Adds a message to what the model sees, without starting a turn."""
    message = {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}
    await ask_privately(rpc, "thread/inject_items", {"threadId": thread_id, "items": [message]})


async def _newest_turn_ids(rpc: JsonRpc, thread_id: str) -> list[str]:
    """Returns the newest turn's id in a list, which is empty if Codex has stored no turn."""
    query = {"threadId": thread_id, "limit": 1, "itemsView": "notLoaded"}
    with suppress(RpcError):
        page = await ask_privately(rpc, "thread/turns/list", query)
        return [turn["id"] for turn in page["data"]]
    return []


async def _reopen(
    rpc: JsonRpc, translator: Translator, thread_id: str, fork_at: str, params: Fields
) -> Fields:
    """Resumes or forks a thread. Codex ties it to one model provider, so a new provider needs a fork."""
    source, method = {"threadId": thread_id}, "thread/resume"
    params = params | source | {"excludeTurns": True}
    with suppress(RpcError):  # If the thread is gone, the request that opens it reports that.
        stored = (await ask_privately(rpc, "thread/read", source))["thread"]
        if stored["modelProvider"] != params["modelProvider"]:
            method = "thread/fork"
        if "archived_sessions" in PurePath(stored.get("path") or "").parts:  # Codex cannot open it there.
            await ask_privately(rpc, "thread/unarchive", source)
    try:
        if not fork_at:
            return await rpc.request(method, params, translator.thread_opened)
        opened = await rpc.request("thread/fork", params | {"lastTurnId": fork_at}, translator.thread_opened)
    except RpcError as error:
        if _GONE.fullmatch(error.reason):
            raise ContextLostError(error.reason) from None
        raise
    await _drop_turns_after(rpc, {"threadId": opened["thread"]["id"]}, fork_at)
    return opened


async def _drop_turns_after(rpc: JsonRpc, fork: Fields, turn_id: str) -> None:
    """Rolls a fork back to `turn_id`, since older versions ignore `lastTurnId` and copy every turn."""
    if await _newest_turn_ids(rpc, fork["threadId"]) == [turn_id]:
        return
    turns = (await ask_privately(rpc, "thread/read", fork | {"includeTurns": True}))["thread"]["turns"]
    later = list(takewhile(lambda turn: turn["id"] != turn_id, reversed(turns)))
    # A rollback counts messages, and a steered turn has several.
    prompts = {sum(item["type"] == "userMessage" for item in turn["items"]) for turn in later}
    with suppress(RpcError):
        if len(later) < len(turns) and prompts == {1}:
            await ask_privately(rpc, "thread/rollback", fork | {"numTurns": len(later)})
            return
        await ask_privately(rpc, "thread/delete", fork)
    raise ContextLostError("This version of Codex cannot fork there.")


def _without_descriptions(value: Any) -> Any:
    """Strips the descriptions from a tool and its schema. A property named `description` is no string."""
    if isinstance(value, dict):
        kept = (name for name in value if name != "description" or not isinstance(value[name], str))
        return {name: _without_descriptions(value[name]) for name in kept}
    return list(map(_without_descriptions, value)) if isinstance(value, list) else value


def _digest(*values: object) -> str:
    encoded = orjson.dumps(values, option=orjson.OPT_SORT_KEYS)
    return hashlib.sha256(encoded).hexdigest()[:16] if any(values) else ""
