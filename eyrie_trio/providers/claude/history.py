"""Claude Code's own conversations: `projects/<directory>/<id>.jsonl` in its settings folder.

Entries form a tree by `parentUuid`, since going back to an earlier prompt leaves the later ones in the file.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Final

from eyrie_trio.protocol.events import (
    Body,
    ContextCompacted,
    MessageCompleted,
    RunCompleted,
    SessionUpdated,
)
from eyrie_trio.protocol.signals import Checkpoint
from eyrie_trio.providers.claude.content import Content
from eyrie_trio.providers.conversations import Asked, Entry, HistoryFiles, Picture, settings_folder, stamped

_BOOKKEEPING: Final = frozenset(
    {
        *("api-request", "api-request-blob", "api-request-route", "api-request-shape", "atis-latch"),
        *("attachment", "call-started", "cost-state", "file-history-snapshot", "last-prompt", "mode"),
        *("permission-mode", "progress", "queue-operation", "summary", "system", "tools-used"),
    }
)
_NOT_THE_USERS: Final = ("<task-notification>", "<local-command-", "<bash-stdout>", "[Request interrupted")
_COMMAND: Final = re.compile(r"<command-(?:name|args)>(.*?)</command-", re.DOTALL)


def _files(env: Mapping[str, str]) -> dict[str, Path]:
    projects = settings_folder(env, "CLAUDE_CONFIG_DIR", ".claude") / "projects"
    return {path.stem: path for path in projects.glob("*/*.jsonl")}


class _Reader:
    def __init__(self) -> None:
        self.cwd: str | None = None
        self.title: str | None = None
        self._turn_of: dict[str | None, str | None] = {}  # A turn is known by its prompt's uuid.
        self._turn_before: dict[str | None, str | None] = {}
        self._latest_turn: str | None = None

    def survey(self, entry: Entry) -> None:
        if "uuid" not in entry or entry.get("isSidechain"):
            return
        self.cwd = self.cwd or entry.get("cwd")
        parent = entry.get("parentUuid") or entry.get("logicalParentUuid")
        turn = self._turn_of.get(parent, self._latest_turn if parent else None)  # Its parent may be torn.
        self._turn_of[entry["uuid"]] = turn
        if asked := _prompt(entry):
            self._turn_before[entry["uuid"]] = turn
            turn = self._turn_of[entry["uuid"]] = entry["uuid"]
            if not _first_text(entry).startswith("<command-name>"):  # Such as /clear, which begins a file.
                self.title = self.title or asked.text
        if entry["type"] in ("user", "assistant"):
            self._latest_turn = turn

    @cached_property
    def _kept_turns(self) -> set[str | None]:
        """Those that lead to the last, which is what Claude Code resumes."""
        kept: set[str | None] = {None}
        turn = self._latest_turn
        while turn not in kept:
            kept.add(turn)
            turn = self._turn_before[turn]
        return kept

    @cached_property
    def _content(self) -> Content:
        return Content(self.cwd or "/")

    def read(self, entry: Entry) -> Sequence[Body] | None:
        if entry.get("isSidechain") or self._turn_of.get(entry.get("uuid")) not in self._kept_turns:
            return ()
        match entry:
            case {"type": "user"}:
                return stamped(self._user(entry), entry)
            case {"type": "assistant"}:
                return stamped(self._assistant(entry), entry)
            case {"attachment": {"type": "queued_command", "commandMode": "prompt", "prompt": content}}:
                return stamped([Asked(_parts(content), steers=True)], entry)
            case {"subtype": "compact_boundary", "compactMetadata": sizes}:
                return stamped([ContextCompacted(sizes.get("preTokens"), sizes.get("postTokens"))], entry)
            case {"type": "custom-title", "customTitle": title} | {"type": "ai-title", "aiTitle": title}:
                return [SessionUpdated(title=title)]
        return () if entry.get("type") in _BOOKKEEPING else None

    def _user(self, entry: Entry) -> list[Body]:
        if asked := _prompt(entry):
            return [asked, Checkpoint(entry["uuid"])]
        text = _first_text(entry)
        if text.startswith("[Request interrupted"):
            return [RunCompleted("interrupted")]
        if text.startswith(("<local-command-stdout>", "<bash-stdout>")):
            output = re.sub(r"</?(local-command|bash)-std(out|err)>", "", text)
            return [MessageCompleted("assistant", output), RunCompleted("completed")]
        if not _has(entry, "tool_result"):
            return []
        results = self._content.user({**entry, "tool_use_result": entry.get("toolUseResult")})
        return [*results, Checkpoint(entry["uuid"])]

    def _assistant(self, entry: Entry) -> list[Body]:
        if entry.get("isApiErrorMessage"):
            return [RunCompleted("failed", error={"code": "provider.failed", "message": _first_text(entry)})]
        if entry["message"].get("model") == "<synthetic>":
            return []
        ending = RunCompleted("interrupted" if _has(entry, "tool_use") else "completed")
        return [*self._content.assistant(entry), Checkpoint(entry["uuid"]), ending]


def _prompt(entry: Entry) -> Asked | None:
    """Most `user` entries are tool results, or Claude Code's own notes to the model."""
    if entry["type"] != "user" or entry.get("isMeta") or entry.get("isCompactSummary"):
        return None
    text = _first_text(entry)
    if _has(entry, "tool_result") or text.startswith(_NOT_THE_USERS):
        return None
    if text.startswith("<command-") and (words := _COMMAND.findall(text)):
        return Asked([" ".join(words).strip()])
    return Asked(_parts(entry["message"]["content"]))


def _blocks(content: str | list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _has(entry: Entry, block_type: str) -> bool:
    return any(block["type"] == block_type for block in _blocks(entry["message"]["content"]))


def _first_text(entry: Entry) -> str:
    return next((block["text"] for block in _blocks(entry["message"]["content"]) if "text" in block), "")


def _parts(content: str | list[dict[str, Any]]) -> list[str | Picture]:
    def part(block: dict[str, Any]) -> str | Picture:
        match block:
            case {"type": "text", "text": str(text)}:
                return text
            case {"type": "image", "source": {"data": str(data), "media_type": str(mime_type)}}:
                return Picture(data, mime_type)
        return f"[{block['type']}]"

    return [part(block) for block in _blocks(content)]


HISTORY: Final = HistoryFiles(_files, _Reader)
