"""Reads Claude Code's own conversations, from `projects/<directory>/<id>.jsonl` in its settings folder.

Entries form a tree by `parentUuid`, since going back to an earlier prompt leaves the later ones in the file.
"""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Final

from eyrie_trio.protocol import events, shapes
from eyrie_trio.protocol.events import Body, RunCompleted
from eyrie_trio.protocol.signals import Checkpoint, Remember
from eyrie_trio.providers.claude.content import Content, picture_in
from eyrie_trio.providers.claude.requests import questions_in
from eyrie_trio.providers.claude.tools import QUESTION_TOOL
from eyrie_trio.providers.common import history
from eyrie_trio.providers.common.history import Entry, ImportedPrompt, Picture
from eyrie_trio.providers.common.jsonrpc import Fields, fields_of
from eyrie_trio.providers.common.notices import failed_run

Blocks = str | list[Fields]

_NOT_THE_USERS: Final = re.compile(
    r"<(task|bash|agent)-notification>|<local-command-|<bash-std(out|err)>|\[Request interrupted"
)
_COMMAND: Final = re.compile(r"<command-(?:name|args)>(.*?)</command-", re.DOTALL)
_ADDED_CONTEXT: Final = re.compile(
    r"^[ \t]*<(ide_\w+|system-reminder|user-prompt-submit-hook)>.*?</\1>\s*", re.DOTALL | re.MULTILINE
)
_PREFIXES: Final = {"bash-input": "!", "user-memory-input": "#"}
_PREFIXED: Final = re.compile(rf"<({'|'.join(_PREFIXES)})>(.*)</\1>", re.DOTALL)

LOGGED: Final = "logged"
"""The memo's key for how far the log has come: `until` is a time in seconds, and `entry` an entry's uuid."""

_BOOKKEEPING: Final = frozenset(
    {
        *("agent-color", "agent-name", "agent-setting", "ai-title", "api-request", "api-request-blob"),
        *("api-request-route", "api-request-shape", "atis-latch", "attachment", "attribution-snapshot"),
        *("bridge-session", "call-started", "content-replacement", "cost-state", "custom-title"),
        *("file-history-delta", "file-history-snapshot", "history-suppression", "last-prompt", "mode"),
        *("permission-mode", "pr-link", "progress", "session-owner", "summary", "system", "tag"),
        *("task-summary", "tools-used", "worktree-state"),
    }
)
_REJECTION: Final = re.compile(  # Older versions mark a refused call only by these words to the model.
    r"(Error: )?(The user doesn't want to |Permission (to use|for) .* (has been|was) denied"
    r"|Claude requested permissions to )",
    re.DOTALL,
)


def prompt_in(entry: Entry) -> ImportedPrompt | None:
    """Returns the entry's prompt. Most `user` entries are tool results or Claude Code's own notes instead."""
    if entry["type"] != "user" or entry.get("isMeta") or entry.get("isCompactSummary"):
        return None
    return None if _blocks_of(entry, "tool_result") else _as_typed(entry["message"]["content"])


def _as_typed(content: Blocks, *, steers: bool = False) -> ImportedPrompt | None:
    """Returns what the user typed, without the tags and notes that Claude Code has added."""
    parts = list(filter(None, map(_part, _as_list(content))))
    text = next((part for part in parts if isinstance(part, str)), "")
    if not parts or _NOT_THE_USERS.match(text):
        return None
    if text.startswith("<command-") and (words := _COMMAND.findall(text)):
        parts = [" ".join(words).strip()]
    elif found := _PREFIXED.fullmatch(text):
        parts = [_PREFIXES[found[1]] + found[2]]
    return ImportedPrompt(parts, steers)


def _blocks_of(entry: Entry, block_type: str) -> list[Fields]:
    return [block for block in _as_list(entry["message"]["content"]) if block["type"] == block_type]


def _first_text(entry: Entry) -> str:
    return next((block["text"] for block in _blocks_of(entry, "text")), "")


def _as_list(content: Blocks) -> list[Fields]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _part(block: Fields) -> str | Picture:
    match block:
        case {"type": "text", "text": str(text)}:
            return _ADDED_CONTEXT.sub("", text)
    return picture_in(block) or f"[{block['type']}]"


def config_folder(env: Mapping[str, str]) -> Path:
    return history.settings_folder(env, "CLAUDE_CONFIG_DIR", ".claude")


def _files(env: Mapping[str, str]) -> dict[str, Path]:
    return {path.stem: path for path in config_folder(env).glob("projects/*/*.jsonl")}


def _name(_id: str, path: Path) -> str | None:
    """Returns the user's latest title, or else the latest that the model has made up."""
    own = made_up = None
    for entry in history.entries_with(path, b'-title"'):
        match entry:
            case {"type": "custom-title", "customTitle": str(title)}:
                own = title
            case {"type": "ai-title", "aiTitle": str(title)}:
                made_up = title
    return own or made_up


class _Reader:
    def __init__(self) -> None:
        self.cwd: str | None = None
        self.title: str | None = None
        self._turn_of: dict[str | None, str | None] = {}  # A turn is known by its prompt's uuid.
        self._turn_before: dict[str | None, str | None] = {}
        self._latest_turn: str | None = None
        self._latest_entry: str | None = None
        self._opening = ""  # What the model was last given, while there is no title.
        self._attached: set[str] = set()  # Messages typed during a turn that have an entry of their own.
        self._queue: list[ImportedPrompt | None] = []
        self._questions: dict[str, list[shapes.Question]] = {}
        self._is_kept = True
        self._prompt: ImportedPrompt | None = None

    def survey(self, entry: Entry) -> None:
        if "uuid" not in entry or entry.get("isSidechain"):
            return
        self.cwd = self.cwd or entry.get("cwd")
        parent = entry.get("parentUuid") or entry.get("logicalParentUuid")
        turn = self._turn_of.get(parent, self._latest_turn if parent else None)  # Its parent may be torn.
        self._turn_of[entry["uuid"]] = turn
        if prompt_in(entry):
            self._turn_before[entry["uuid"]] = turn
            turn = self._turn_of[entry["uuid"]] = entry["uuid"]
        if entry["type"] in ("user", "assistant"):
            self._latest_turn, self._latest_entry = turn, entry["uuid"]
            self.title = self.title or self._title_from(entry)
        elif steer := _attached_message(entry):
            self._attached.add(steer.text)

    def _title_from(self, entry: Entry) -> str | None:
        """A command counts only once the model has answered it: many files begin with /clear."""
        if entry["type"] == "assistant":
            return None if _is_synthetic(entry) else self._opening or "Untitled"
        asked = prompt_in(entry)
        if asked and not _first_text(entry).startswith("<command-"):
            return asked.text
        self._opening = asked.text if asked else self._opening
        return None

    @cached_property
    def _kept_turns(self) -> set[str | None]:
        """The turns that lead to the last, which is what Claude Code resumes."""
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
        if entry.get("isSidechain"):
            return ()
        if "uuid" in entry:
            self._is_kept = self._turn_of.get(entry["uuid"]) in self._kept_turns
        bodies = self._meaning(entry)
        bodies = bodies and history.stamped(bodies, entry)
        if entry.get("uuid", "") == self._latest_entry and entry.get("timestamp"):
            until = datetime.fromisoformat(entry["timestamp"]).timestamp()
            return [*(bodies or ()), Remember(LOGGED, {"until": until})]
        return bodies

    def _meaning(self, entry: Entry) -> Sequence[Body] | None:
        match entry:
            case {"type": "queue-operation"}:
                taken = self._queued(entry)
                return taken if self._is_kept else ()
            case {"uuid": _} if not self._is_kept:
                return ()
            case {"type": "user"}:
                return self._user(entry)
            case {"type": "assistant"}:
                return self._assistant(entry)
            case {"type": "attachment"} if steer := _attached_message(entry):
                return [steer]
            case {"subtype": "compact_boundary", "compactMetadata": sizes}:
                return [events.ContextCompacted(sizes.get("preTokens"), sizes.get("postTokens"))]
            case {"subtype": "local_command", "content": str(text)} if self._prompt:
                return _command_output(text) if self._prompt.text.startswith("/") else ()
        return () if entry.get("type") in _BOOKKEEPING else None

    def _queued(self, entry: Entry) -> list[Body]:
        """Up to 2.1.42, a message that the open turn took shows only as a removal from the queue."""
        asked = _as_typed(entry.get("content") or [], steers=True)
        if entry["operation"] == "enqueue":
            self._queue.append(asked)
        elif entry["operation"] == "popAll":  # Back into the editor.
            self._queue.clear()
        else:
            if self._queue:
                oldest = self._queue.pop(self._queue.index(asked) if asked in self._queue else 0)
                asked = asked if entry.get("content") else oldest
            was_taken = entry["operation"] == "remove" and entry.get("reason") in (None, "absorbed_mid_turn")
            if was_taken and asked and asked.text not in self._attached:
                return [asked]
        return []

    def _user(self, entry: Entry) -> list[Body]:
        asked = prompt_in(entry)
        if not self._prompt and entry.get("isCompactSummary"):  # The turns that it sums up are in no file.
            asked = _as_typed(entry["message"]["content"])
        if asked:
            self._prompt = asked
            return [asked, Checkpoint(entry["uuid"])]
        if _first_text(entry).startswith("[Request interrupted"):
            return [RunCompleted("interrupted")]
        if not (call_ids := {result["tool_use_id"] for result in _blocks_of(entry, "tool_result")}):
            return _command_output(_first_text(entry))
        bodies = self._content.user({**entry, "tool_use_result": entry.get("toolUseResult")})
        for body in bodies:
            if isinstance(body, events.ToolCompleted) and body.status == "failed":
                body.status = _kind_of_failure(entry, body.output or "")
        for call_id in call_ids & self._questions.keys():
            bodies.append(_answers(call_id, self._questions.pop(call_id), entry.get("toolUseResult")))
        return [*bodies, Checkpoint(entry["uuid"])]

    def _assistant(self, entry: Entry) -> list[Body]:
        if entry.get("isApiErrorMessage"):
            return [failed_run(_first_text(entry))]
        if _is_synthetic(entry):
            return []
        bodies, calls = self._content.assistant(entry), _blocks_of(entry, "tool_use")
        for call in calls:
            if call["name"] == QUESTION_TOOL:
                questions = self._questions[call["id"]] = questions_in(call["input"])
                bodies.append(events.InputRequested(call["id"], questions))
        return [*bodies, Checkpoint(entry["uuid"]), RunCompleted("interrupted" if calls else "completed")]


def _is_synthetic(entry: Entry) -> bool:
    return bool(entry["message"].get("model") == "<synthetic>")


def _attached_message(entry: Entry) -> ImportedPrompt | None:
    """Returns what the user typed during a turn. Hooks, other sessions and jobs use the same queue."""
    queued = entry.get("attachment") or {}
    if queued.get("type") != "queued_command" or queued.get("commandMode", "prompt") != "prompt":
        return None
    is_human = (queued.get("origin") or {}).get("kind", "human") == "human"
    return _as_typed(queued["prompt"], steers=True) if is_human else None


def _command_output(text: str) -> list[Body]:
    if not text.startswith(("<local-command-std", "<bash-std")):
        return []
    output = re.sub(r"</?(local-command|bash)-std(out|err)>", "", text)
    return [events.MessageCompleted("assistant", output), RunCompleted("completed")]


def _kind_of_failure(entry: Entry, output: str) -> shapes.ToolStatus:
    denial = entry.get("toolDenialKind")
    was_stopped = str(entry.get("toolCallEnded")).startswith("stopped")
    if was_stopped or denial in ("interrupted", "cancelled") or output.startswith("[Request interrupted"):
        return "cancelled"
    return "denied" if denial or _REJECTION.match(output) else "failed"


def _answers(call_id: str, questions: list[shapes.Question], result: object) -> events.InputResolved:
    if not (by_text := fields_of(result).get("answers")):
        return events.InputResolved(call_id, "cancelled")
    answers = {}
    for question in questions:
        if answer := by_text.get(question["text"]):
            chosen = answer if isinstance(answer, list) else answer.split(", ")
            is_choice = set(chosen) <= {option["id"] for option in question["options"]}
            answers[question["id"]] = chosen if is_choice else [", ".join(chosen)]
    return events.InputResolved(call_id, "resolved", answers)


HISTORY: Final = history.HistoryFiles(_files, _Reader, _name)
