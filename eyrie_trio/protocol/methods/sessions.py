"""Methods that manage a session, give it work, and stop that work."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Unpack

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.limits import PROMPT_PARTS_MAX, QUEUE_LENGTH_MAX, TOOL_OUTPUT_CHARS_MAX
from eyrie_trio.protocol.methods.table import Namespace
from eyrie_trio.protocol.option_shapes import GivenOptions, OptionName
from eyrie_trio.protocol.scalars import Id, ListLimit, Metadata, Name, PageLimit, PathText, Seq
from eyrie_trio.protocol.shapes import Empty, Listing, Run, Session
from eyrie_trio.protocol.validation import Between

Parts = Annotated[Sequence[shapes.Part], Between(0, PROMPT_PARTS_MAX)]
QueuePosition = Annotated[int, Between(0, QUEUE_LENGTH_MAX)]
StartTime = Annotated[int, Between(0, 32_503_680_000_000)]  # Windows cannot show a time after the year 3000.

ToolOutput = Annotated[str, Between(0, TOOL_OUTPUT_CHARS_MAX)]


class SessionMethods(Namespace, prefix="session."):
    async def create(
        self,
        provider_id: Id,
        *,
        task_id: Id | None = None,
        cwd: PathText | None = None,
        title: Name | None = None,
        metadata: Metadata | None = None,
        idempotency_key: Id | None = None,
        **options: Unpack[GivenOptions],
    ) -> Session:
        """Makes a session. Its agent starts with the first turn, or with `session.warm`.

        Given only `cwd`, the daemon finds or makes that directory's project and adds a task to it. With
        `taskId`, `cwd` chooses one of that task's directories.
        """

    async def get(self, session_id: Id) -> Session:
        """Returns the session."""

    async def list(
        self,
        *,
        task_id: Id | None = None,
        project_id: Id | None = None,
        cwd: PathText | None = None,
        status: shapes.SessionStatus | None = None,
        include_archived: bool | None = None,
        limit: ListLimit | None = None,
        cursor: Id | None = None,
        id_prefix: Id | None = None,
        has_queue: bool | None = None,
    ) -> Listing[Session]:
        """Lists sessions, latest activity first.

        `idPrefix` keeps those whose id starts with it, and `hasQueue: true` those with a queued prompt.
        """

    async def update(
        self,
        session_id: Id,
        *,
        title: Name | None = None,
        cwd: PathText | None = None,
        set_env: Mapping[str, str] | None = None,
        unset_env: Sequence[str] | None = None,
        metadata: Metadata | None = None,
        read_seq: Seq | None = None,
        clear: Sequence[Literal["title", "metadata", OptionName]] | None = None,
        **options: Unpack[GivenOptions],
    ) -> Session:
        """Changes a session. `sessionConfig` and `metadata` merge by key, and `readSeq` only rises.

        `setEnv` and `unsetEnv` merge into `env`. An option applies at once where the agent can, and otherwise
        from the next turn. With `cwd`, the conversation goes on in another folder.
        """

    async def options(self, session_id: Id) -> shapes.SessionOptions:
        """Returns the models, settings and commands that the session's agent offers now."""

    async def warm(self, session_id: Id) -> Session:
        """Starts the agent before any prompt, and replies once it is ready. No model is called."""

    async def native(
        self, session_id: Id, method: Name, params: Mapping[str, Any] | None = None
    ) -> shapes.NativeResult:
        """Sends a request in the agent's own protocol, starting the agent if need be."""

    async def snapshot(self, session_id: Id, *, limit: PageLimit | None = None) -> shapes.Snapshot:
        """Returns all that a client needs to draw the session. Then subscribe from `page.throughSeq`."""

    async def close(self, session_id: Id) -> Session:
        """Interrupts the session and stops its agent. A later turn resumes the conversation."""

    async def archive(self, session_id: Id) -> Session:
        """Stops the session's agent and hides it from lists, until it is restored."""

    async def restore(self, session_id: Id) -> Session:
        """Brings back an archived session."""

    async def delete(self, session_id: Id) -> shapes.Deleted:
        """Permanently deletes the session, with its log and uploads."""

    async def fork(
        self,
        session_id: Id,
        *,
        through_run_id: Id | None = None,
        provider_id: Id | None = None,
        task_id: Id | None = None,
        cwd: PathText | None = None,
        include_rewound: bool | None = None,
    ) -> Session:
        """Makes a session that begins as a copy of this one, through a finished run (the last by default).

        Runs that had been rewound by then are left out, unless `includeRewound` is set.
        """

    async def rewind(
        self,
        session_id: Id,
        before_run_id: Id,
        *,
        files: bool | None = None,
        conversation: bool | None = None,
        paths: Sequence[PathText] | None = None,
        dry_run: bool | None = None,
    ) -> shapes.Rewound:
        """Undoes that run and all later ones, in the files and in the conversation.

        Set `files` or `conversation` to false to leave that part alone. A rewind that would destroy other
        work is refused with `resource.conflict` and `data.paths`.
        """

    async def export(
        self,
        session_id: Id,
        path: PathText,
        *,
        format: Literal["archive", "markdown"] | None = None,
        include_rewound: bool | None = None,
    ) -> shapes.Exported:
        """Writes the session to a new file, as an archive by default. It never overwrites.

        Rewound runs are left out, unless `includeRewound` is set.
        """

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
        output_schema: Mapping[str, Any] | None = None,
        idempotency_key: Id | None = None,
    ) -> Run:
        """Starts a turn, and replies as soon as it is stored. If `parts` is not empty, `text` is ignored.

        If the agent cannot start, `run.completed` has the error. A session in `error` needs `recover`. If
        `outputSchema` is the JSON Schema of an object, the run's `output` is an object that fits it.
        """

    async def interrupt(self, session_id: Id, *, run_id: Id | None = None) -> Empty:
        """Stops the open run, and replies once it has ended. A planned automatic prompt is cancelled too."""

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
        output_schema: Mapping[str, Any] | None = None,
        not_before: StartTime | None = None,
        idempotency_key: Id | None = None,
    ) -> Session:
        """Queues a prompt. Queued prompts start in order, each when the session is free and has a place.

        A prompt does not start before `notBefore`, in milliseconds since 1970. Until then others pass it.
        """

    async def update(
        self,
        session_id: Id,
        queued_id: Id,
        text: str | None = None,
        *,
        parts: Parts | None = None,
        position: QueuePosition | None = None,
        not_before: StartTime | None = None,
    ) -> Session:
        """Changes a queued prompt that has not started. `text` or `parts` replaces all of its content.

        `position` 0 is the front of the queue, and any past the end is last. `notBefore` 0 ends a delay.
        """

    async def remove(self, session_id: Id, queued_id: Id) -> Session:
        """Removes a queued prompt that has not started."""

    async def resume(self, session_id: Id) -> Session:
        """Lets the queue go on after an interrupt, a failure or a restart held it."""


class ControlMethods(Namespace, prefix="control."):
    async def run(self, session_id: Id, command: Name, *, args: Mapping[str, Any] | None = None) -> Run:
        """Runs one of the provider's `capabilities.controls`, such as `compact`, as a run of its own."""


class ToolMethods(Namespace, prefix="tool."):
    async def stop(self, session_id: Id, tool_call_id: Id) -> Empty:
        """Stops one background tool call, and replies once it has ended. Other work goes on."""


class ApprovalMethods(Namespace, prefix="approval."):
    async def respond(
        self,
        session_id: Id,
        approval_id: Id,
        decision: shapes.Decision | None = None,
        *,
        option_id: Id | None = None,
        message: str | None = None,
        input: Mapping[str, Any] | None = None,
    ) -> Empty:
        """Answers an approval with `decision` or `optionId`. The first answer wins.

        `cancel` denies and stops the run. Options that last beyond the session are chosen only by `optionId`.
        `input` is the tool's input as the user edited it, to run in place of the model's.
        """


class InputMethods(Namespace, prefix="input."):
    async def respond(self, session_id: Id, input_id: Id, answers: Mapping[str, Sequence[str]]) -> Empty:
        """Answers questions, by question id, with option ids or free text. Empty `answers` dismisses them."""


class ClientToolMethods(Namespace, prefix="clientTool."):
    async def claim(self, session_id: Id, call_id: Id) -> shapes.Claimed:
        """Claims a call, so that only one client runs it. A second claim is `resource.conflict`.

        The claim lapses when its connection ends, which `clientTool.released` announces.
        """

    async def respond(
        self, session_id: Id, call_id: Id, output: ToolOutput, *, is_error: bool | None = None
    ) -> Empty:
        """Gives the model the result of a call to one of the session's `tools`. The first answer wins."""
