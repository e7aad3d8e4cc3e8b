"""Methods about a session as a whole."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.methods.table import Namespace
from eyrie_trio.protocol.option_shapes import GivenOptions, OptionName
from eyrie_trio.protocol.scalars import Id, ListLimit, Metadata, Name, PageLimit, PathText, Seq
from eyrie_trio.protocol.shapes import Listing, Session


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
