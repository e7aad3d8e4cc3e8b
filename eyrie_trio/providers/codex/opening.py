"""Starting, resuming or forking the session's thread."""

import hashlib
import re
from contextlib import suppress
from itertools import takewhile
from pathlib import PurePath
from typing import Final

import orjson

from eyrie_trio.protocol.events import Body
from eyrie_trio.protocol.signals import Remember
from eyrie_trio.providers.codex.greeting import ask
from eyrie_trio.providers.codex.translator import Translator
from eyrie_trio.providers.contract import ContextLostError, Launch
from eyrie_trio.providers.jsonrpc import Fields, JsonRpc, RpcError

# Codex gives nearly every error the same code, so only the words tell that a thread or a turn is gone.
_GONE: Final = re.compile(r"no rollout found|invalid (session|thread) id|not found", re.IGNORECASE)
_REPLACED: Final = "These replace the instructions that the user's application gave earlier:\n\n"
_WITHDRAWN: Final = "The instructions that the user's application gave earlier no longer apply."


async def open_thread(
    rpc: JsonRpc, translator: Translator, launch: Launch, params: Fields
) -> tuple[Fields, list[Body]]:
    """Returns Codex's reply, and what there is to log.

    A thread keeps the tools and instructions that it began with. Their digests are its `setup`, which is
    remembered for a resume and is part of each checkpoint for a fork.
    """
    options, resume = launch.options, launch.resume
    tools = _digest(options.tools)
    instructions = _digest(options.instructions, options.native.get("start", {}).get("developerInstructions"))
    translator.lifecycle.setup = setup = f"/{tools}/{instructions}".rstrip("/")
    if not resume:
        return await rpc.request("thread/start", params, translator.thread_opened), [Remember("setup", setup)]

    turn_id, had_tools, had_instructions, *_ = f"{resume.fork_at or launch.memo.get('setup', '')}//".split(
        "/"
    )
    if had_tools != tools:
        raise ContextLostError("Codex cannot change the tools of a thread.")
    opened = await _reopen(rpc, translator, resume.provider_session_id, turn_id, params)
    if had_instructions != instructions:
        text = _REPLACED + params["developerInstructions"] if instructions else _WITHDRAWN
        message = {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": text}]}
        await ask(rpc, "thread/inject_items", {"threadId": opened["thread"]["id"], "items": [message]})
    return opened, [Remember("setup", setup), *translator.announce_thread()]


async def _reopen(
    rpc: JsonRpc, translator: Translator, thread_id: str, fork_at: str, params: Fields
) -> Fields:
    source = {"threadId": thread_id}
    params = params | source | {"excludeTurns": True}
    # Named, it has Codex choose the model and effort afresh, and not go on with the thread's last.
    with suppress(RpcError):  # If the thread is gone, opening it says so.
        stored = (await ask(rpc, "thread/read", source))["thread"]
        params.setdefault("modelProvider", stored["modelProvider"])
        if "archived_sessions" in PurePath(stored.get("path") or "").parts:  # Codex would refuse to open it.
            await ask(rpc, "thread/unarchive", source)
    try:
        if not fork_at:
            return await rpc.request("thread/resume", params, translator.thread_opened)
        opened = await rpc.request("thread/fork", params | {"lastTurnId": fork_at}, translator.thread_opened)
    except RpcError as error:
        if _GONE.search(error.reason):
            raise ContextLostError(error.reason) from None
        raise
    await _drop_turns_after(rpc, {"threadId": opened["thread"]["id"]}, fork_at)
    return opened


async def _drop_turns_after(rpc: JsonRpc, fork: Fields, turn_id: str) -> None:
    """Older versions ignore `lastTurnId`, and fork the whole thread."""
    newest = await ask(rpc, "thread/turns/list", fork | {"limit": 1, "itemsView": "notLoaded"})
    if [turn["id"] for turn in newest["data"]] == [turn_id]:
        return
    turns = (await ask(rpc, "thread/read", fork | {"includeTurns": True}))["thread"]["turns"]
    later = list(takewhile(lambda turn: turn["id"] != turn_id, reversed(turns)))
    # A rollback counts messages, and a steered turn has several.
    prompts = {sum(item["type"] == "userMessage" for item in turn["items"]) for turn in later}
    with suppress(RpcError):
        if len(later) < len(turns) and prompts == {1}:
            await ask(rpc, "thread/rollback", fork | {"numTurns": len(later)})
            return
        await ask(rpc, "thread/delete", fork)
    raise ContextLostError("This version of Codex cannot fork there.")


def _digest(*values: object) -> str:
    encoded = orjson.dumps(values, option=orjson.OPT_SORT_KEYS)
    return hashlib.sha256(encoded).hexdigest()[:16] if any(values) else ""
