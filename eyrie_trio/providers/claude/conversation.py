"""What Claude Code keeps on disk for the session's conversation: its turns, and its to-do list.

Another process may add turns, so the file is compared with the log before each turn. Claude Code leaves the
to-do list out of a fork, so each checkpoint carries the list, after a `/`.
"""

import glob
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Final

import orjson

from eyrie_trio.protocol.events import Body, Notice, SessionUpdated
from eyrie_trio.protocol.limits import PREVIEW_BYTES_MAX
from eyrie_trio.protocol.signals import Checkpoint, Remember
from eyrie_trio.providers.claude.history import LOGGED, config_folder, prompt_in
from eyrie_trio.providers.common.jsonrpc import Fields
from eyrie_trio.providers.common.tool_calls import short_title
from eyrie_trio.providers.contract import Launch

_TODO_FILE: Final = re.compile(r"\d+\.json|\.highwatermark")
_DIVERGED: Final = "context.diverged"
_UNLOGGED: Final = (
    "Claude Code's conversation has turns that this log lacks ({count}), as from a terminal or after a "
    "restore from a backup. {outcome} The last: {last}"
)
_REREAD: Final = "The agent knows them, unless they branched off before this log's last turn."
_NOT_REREAD: Final = "The agent lacks them too, since its background work keeps it from restarting."
_LACKS_TURNS: Final = (
    "Claude Code's own record of this conversation ends earlier than this log, as after a restore from a "
    "backup. The agent does not remember the latest turns."
)


class Conversation:
    def __init__(self, launch: Launch) -> None:
        self._folder = Path(launch.cwd, config_folder(launch.env))
        self._started_at = time.time()
        self._id = ""
        self._logged: Fields = {}
        self._compared_bytes = 0
        self._inherited_todos: dict[str, str] = {}  # The text of each file, until the fork has an id.
        self.resumed_at: str | None = None  # The entry at which the log ends, if that is known.
        if launch.resume and launch.resume.fork_at:
            self.resumed_at, _, todos = launch.resume.fork_at.partition("/")
            self._inherited_todos = orjson.loads(todos or "{}")
        elif launch.resume:
            self._id, self._logged = launch.resume.provider_session_id, dict(launch.memo.get(LOGGED, {}))
            self.resumed_at = self._logged.get("end")

    def follow(self, line: Fields, bodies: Sequence[Body]) -> list[Body]:
        """Notes how far the log has come, and adds the to-do list to any checkpoint among a line's events."""
        news: list[Body] = []
        if line.get("type") == "conversation_reset":
            self._inherited_todos = {}
        if line.get("subtype") == "init":
            self._logged.pop("end", None)  # The turn may die before it has a checkpoint.
        for body in bodies:
            if type(body) is SessionUpdated and body.provider_session_id not in (None, self._id):
                self._id, self._logged, self._compared_bytes = str(body.provider_session_id), {}, 0
                news += self._restore_todos()
            elif type(body) is Checkpoint:
                self._logged["entry"] = self._logged["end"] = body.token
                if files := self._todo_files():
                    body.token += f"/{orjson.dumps(files).decode()}"
        if line.get("type") == "result" or line.get("subtype") == "init":
            self._logged["until"] = time.time()
            news.append(Remember(LOGGED, dict(self._logged) if self._id else None))
        return news

    def compare_with_log(self) -> tuple[list[Body], bool]:
        """Returns notices of any difference, and whether the running process lacks a turn. It blocks."""
        path = next(self._folder.glob(f"projects/*/{glob.escape(self._id)}.jsonl"), None)
        if not (path and self._logged):
            return [], False
        # A running process knows its own turns, whatever has become of the file.
        is_running = self._logged["until"] > self._started_at
        missing = b"" if is_running or self._compared_bytes else self._logged.get("entry", "").encode()
        unlogged: list[tuple[float, str]] = []
        with suppress(OSError), path.open("rb") as file:
            file.seek(self._compared_bytes if self._compared_bytes <= path.stat().st_size else 0)
            for raw in file:
                self._compared_bytes = file.tell() - (0 if raw.endswith(b"\n") else len(raw))
                missing = b"" if missing in raw else missing
                if (prompt := _timed_prompt(raw)) and prompt[0] > self._logged["until"]:
                    unlogged.append(prompt)
        notices: list[Body] = [Notice("warning", _DIVERGED, _LACKS_TURNS)] if missing else []
        is_behind = any(at > self._started_at for at, _ in unlogged)
        if unlogged:
            text = _UNLOGGED.format(
                count=len(unlogged), outcome=_NOT_REREAD if is_behind else _REREAD, last=unlogged[-1][1]
            )
            notices.append(Notice("warning", _DIVERGED, text))
        return notices, is_behind

    def todos(self) -> list[Fields]:
        """Returns the to-do items that the process starts with."""
        files = self._inherited_todos or self._todo_files()
        with suppress(ValueError, TypeError, KeyError):
            items = [orjson.loads(text) for name, text in files.items() if name.endswith(".json")]
            whole = [item for item in items if "subject" in item and "status" in item]
            return sorted(whole, key=lambda item: int(item["id"]))
        return []

    def _todo_files(self) -> dict[str, str]:
        with suppress(OSError, ValueError):
            folder = self._folder / "tasks" / self._id
            paths = [path for path in folder.iterdir() if _TODO_FILE.fullmatch(path.name)]
            if sum(path.stat().st_size for path in paths) <= PREVIEW_BYTES_MAX:
                return {path.name: path.read_text("utf-8") for path in paths}
        return {}

    def _restore_todos(self) -> list[Body]:
        files, self._inherited_todos = self._inherited_todos, {}
        folder = self._folder / "tasks" / self._id
        try:
            for name in filter(_TODO_FILE.fullmatch, files):
                folder.mkdir(0o700, parents=True, exist_ok=True)
                (folder / name).write_text(files[name], "utf-8")
        except OSError as error:
            return [Notice("warning", _DIVERGED, f"The agent's to-do list could not be restored: {error}")]
        return []


def _timed_prompt(raw: bytes) -> tuple[float, str] | None:
    if b'"type":"user"' in raw:
        with suppress(ValueError, TypeError, KeyError):
            entry = orjson.loads(raw)
            asked = None if entry.get("isSidechain") else prompt_in(entry)
            if asked and not asked.text.startswith("/model"):  # The daemon's `set_model` is stored so too.
                return datetime.fromisoformat(entry["timestamp"]).timestamp(), short_title(asked.text)
    return None
