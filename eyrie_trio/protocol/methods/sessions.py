"""Methods about one session: its turns, requests, uploads and log."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.limits import PROMPT_PARTS_MAX
from eyrie_trio.protocol.methods.table import Id, ListLimit, Name, Namespace, PageLimit, PathText, Seq
from eyrie_trio.protocol.shapes import Empty, Listing, Run, Session
from eyrie_trio.protocol.validation import Between

Parts = Annotated[Sequence[shapes.Part], Between(0, PROMPT_PARTS_MAX)]
WindowMs = Annotated[int, Between(16, 250)]


class SessionMethods(Namespace, prefix="session."):
    async def create(
        self,
        provider_id: Id,
        *,
        task_id: Id | None = None,
        cwd: PathText | None = None,
        title: Name | None = None,
        model: Name | None = None,
        session_config: Mapping[str, shapes.ConfigValue] | None = None,
        mcp_servers: Sequence[shapes.McpServer] | None = None,
        idempotency_key: Id | None = None,
    ) -> Session:
        """Makes a session, and starts no process.

        `cwd` alone finds or makes that directory's project and adds a task. With `taskId` it picks one of
        the task's directories.
        """

    async def get(self, session_id: Id) -> Session:
        """The session as it now is."""

    async def list(
        self,
        *,
        task_id: Id | None = None,
        project_id: Id | None = None,
        cwd: PathText | None = None,
        include_archived: bool | None = None,
        limit: ListLimit | None = None,
        cursor: Id | None = None,
    ) -> Listing[Session]:
        """Lists sessions, latest activity first."""

    async def update(
        self,
        session_id: Id,
        *,
        title: Name | None = None,
        model: Name | None = None,
        session_config: Mapping[str, shapes.ConfigValue] | None = None,
        mcp_servers: Sequence[shapes.McpServer] | None = None,
        clear: Sequence[Literal["title", "model", "sessionConfig", "mcpServers"]] | None = None,
    ) -> Session:
        """Changes a session. `sessionConfig` merges by key.

        Model and mode apply at once where the agent can, and otherwise from the next turn.
        """

    async def options(self, session_id: Id) -> shapes.SessionOptions:
        """The models, settings and commands that its agent offers now."""

    async def snapshot(self, session_id: Id, *, limit: PageLimit | None = None) -> shapes.Snapshot:
        """All that is needed to draw the session, at one instant. Subscribe from `page.throughSeq`."""

    async def close(self, session_id: Id) -> Session:
        """Interrupts the session and stops its agent. A later turn resumes the conversation."""

    async def archive(self, session_id: Id) -> Session:
        """Stops the session's agent and hides it from lists, until it is restored."""

    async def restore(self, session_id: Id) -> Session:
        """Brings back an archived session."""

    async def delete(self, session_id: Id) -> shapes.Deleted:
        """Deletes the session, with its log and files, for good."""

    async def fork(
        self, session_id: Id, *, through_run_id: Id | None = None, provider_id: Id | None = None
    ) -> Session:
        """Makes a session that begins as a copy of this one, through a finished run (the last by default)."""

    async def export(
        self, session_id: Id, path: PathText, *, format: Literal["archive", "markdown"] | None = None
    ) -> shapes.Exported:
        """Writes the session to a new file, as an archive by default. It never overwrites."""

    async def import_(
        self, path: PathText, *, task_id: Id | None = None, cwd: PathText | None = None
    ) -> Session:
        """Makes a session from an archive, whole or not at all, with new ids."""


class TurnMethods(Namespace, prefix="turn."):
    async def start(
        self,
        session_id: Id,
        text: str | None = None,
        *,
        parts: Parts | None = None,
        client_message_id: Id | None = None,
        recover: bool | None = None,
        idempotency_key: Id | None = None,
    ) -> Run:
        """Starts a turn, and answers as soon as it is stored. Non-empty `parts` outrank `text`.

        A failure to start the agent arrives as `run.completed`. A session in `error` needs `recover`.
        """

    async def interrupt(self, session_id: Id, *, run_id: Id | None = None) -> Empty:
        """Stops the open run, and answers once it has ended. With no open run it does nothing."""

    async def steer(
        self,
        session_id: Id,
        text: str | None = None,
        *,
        parts: Parts | None = None,
        client_message_id: Id | None = None,
        run_id: Id | None = None,
        idempotency_key: Id | None = None,
    ) -> Run:
        """Adds a message to the open turn."""


class QueueMethods(Namespace, prefix="queue."):
    async def add(
        self,
        session_id: Id,
        text: str | None = None,
        *,
        parts: Parts | None = None,
        client_message_id: Id | None = None,
        idempotency_key: Id | None = None,
    ) -> Session:
        """Stores a prompt, to start in its order when the session is free."""

    async def remove(self, session_id: Id, queued_id: Id) -> Session:
        """Takes back a prompt that has not started."""

    async def resume(self, session_id: Id) -> Session:
        """Lets the queue go on after an interrupt, a failure or a restart held it."""


class ControlMethods(Namespace, prefix="control."):
    async def run(self, session_id: Id, command: Name, *, args: Mapping[str, Any] | None = None) -> Run:
        """Runs one of the provider's `capabilities.controls`, such as `compact`, as a run of its own."""


class RunMethods(Namespace, prefix="run."):
    async def get(self, run_id: Id) -> Run:
        """The run as it now is."""

    async def list(
        self, session_id: Id, *, limit: ListLimit | None = None, cursor: Id | None = None
    ) -> Listing[Run]:
        """Lists a session's runs, oldest first."""


class ApprovalMethods(Namespace, prefix="approval."):
    async def respond(
        self,
        session_id: Id,
        approval_id: Id,
        decision: shapes.Decision | None = None,
        *,
        option_id: Id | None = None,
        message: str | None = None,
    ) -> Empty:
        """Answers an approval with `decision` or `optionId`. The first answer wins.

        `cancel` denies and stops the run. Options that last beyond the session are chosen only by `optionId`.
        """


class InputMethods(Namespace, prefix="input."):
    async def respond(self, session_id: Id, input_id: Id, answers: Mapping[str, Sequence[str]]) -> Empty:
        """Answers questions, by question id, with option ids or free text. Empty `answers` dismisses them."""


class UploadMethods(Namespace, prefix="upload."):
    async def create(self, session_id: Id, data: bytes, mime_type: Name) -> shapes.Upload:
        """Stores an image for the session's prompts to name."""

    async def get(self, session_id: Id, upload_id: Id) -> shapes.Upload:
        """An upload, with its `data`."""


class EventsMethods(Namespace, prefix="events."):
    async def list(
        self,
        session_id: Id,
        *,
        after_seq: Seq | None = None,
        before_seq: Seq | None = None,
        limit: PageLimit | None = None,
        view: shapes.View | None = None,
    ) -> shapes.Page:
        """A page of the log: the oldest events above `afterSeq`, or the newest below `beforeSeq`."""

    async def subscribe(
        self,
        session_id: Id,
        *,
        after_seq: Seq | None = None,
        view: shapes.View | None = None,
        window_ms: WindowMs | None = None,
    ) -> shapes.Subscribed:
        """Replays the log in `view` and then follows it live, as `events` notifications.

        `windowMs` shortens the session's coalescing window while subscribed, for smooth text.
        """
