"""The errors that the daemon sends to clients, and their codes."""

from typing import Any, Final, Literal, Self

from eyrie_trio.protocol.shapes import ErrorInfo
from eyrie_trio.text import repaired

ERROR_CODES: Final = {
    "validation.failed": "A parameter is missing, unknown or of the wrong kind. `data.field` names it.",
    "method.notFound": "This daemon has no such method.",
    "frame.malformed": "The frame's body is not a request. The connection goes on.",
    "frame.tooLarge": "The frame is over the size limit. The connection closes.",
    "resource.conflict": "The entity's present state does not allow this.",
    "limit.exceeded": "A stated limit was reached.",
    "cursor.invalid": "The cursor or sequence number does not belong to this list or log.",
    "<entity>.notFound": "No such entity, or it was deleted: `session.notFound`, `task.notFound` and so on.",
    "task.noWorkingDir": "The task is bound to no working directory.",
    "task.ambiguousWorkingDir": "The task has several working directories; choose one with `cwd`.",
    "workingDir.missing": "The working directory does not exist.",
    "provider.unavailable": "The agent's program was not found, or is older than its `minimumVersion`.",
    "provider.unsupported": "The agent cannot do this. Its `capabilities` say so beforehand.",
    "provider.unauthenticated": "The agent is not logged in, or its key was refused.",
    "provider.rateLimited": "The agent's account is out of quota for now.",
    "provider.failed": "The agent could not start, or reported an error.",
    "provider.crashed": "The agent's process ended in the middle of a run.",
    "git.failed": "Git refused. The message is git's own.",
    "storage.failed": "The home could not be read or written.",
    "home.busy": "A sidecar already owns this home.",
    "daemon.crashed": "The daemon ended in the middle of a run or a request.",
    "internal": "A fault in the daemon. Its log has the details.",
}

# A notice may also have an error's code. Any code is read, since another version may have stored it.
NoticeCode = Literal[
    "provider.retrying", "provider.silent", "provider.overage", "provider.message", "model.fallback",
    "mcp.failed", "mcp.renamed", "hook.failed", "hook.blocked",
    "mode.overrides", "mode.limited", "mode.deferred", "mode.unverified", "project.untrusted",
    "process.left", "process.stopped", "background.ended", "schedule.ended", "autoContinue.stopped",
    "options.late", "options.dropped", "policy.deferred",
    "snapshot.elsewhere", "snapshot.skipped", "worktree.setupFailed", "step.failed",
    "context.lost", "context.diverged", "context.cleared", "context.transcript",
    "turn.empty", "input.skipped", "image.skipped", "request.refused", "history.skipped",
    "output.lost", "line.tooLong", "event.invalid", "event.damaged", "items.tooMany",
]  # fmt: skip


class EyrieError(Exception):
    """A refusal or failure. `code` is for programs; `message` says what is wrong and what to do.

    As with `OSError`, the code picks the subclass, also for an error that comes off the wire.
    """

    def __new__(cls, *args: Any, **fields: Any) -> Self:
        kind: Any = _kind_of(args[0] if args else fields["code"]) if cls is EyrieError else cls
        error: Self = super().__new__(kind, *args)
        return error

    def __init__(self, code: str, message: str, data: dict[str, Any] | None = None) -> None:
        super().__init__(code, message, data)
        self.code = code
        self.message = message
        self.data = data

    def __str__(self) -> str:
        return self.message

    @classmethod
    def from_wire(cls, error: ErrorInfo) -> Self:
        return cls(error["code"], error["message"], error.get("data"))

    def to_wire(self) -> ErrorInfo:
        error = ErrorInfo(code=self.code, message=repaired(self.message))  # It may quote a file's name.
        if self.data is not None:
            error["data"] = {
                key: repaired(it) if isinstance(it, str) else it for key, it in self.data.items()
            }
        return error


class RefusalError(EyrieError):
    """The request cannot be carried out, and has changed nothing."""


class ProviderError(EyrieError):
    """An agent is missing, has failed, or cannot do what was asked."""


class StorageError(EyrieError):
    """The home could not be read or written."""


class ConnectionLostError(EyrieError):
    """The daemon has gone, or cannot be reached."""


def _kind_of(code: str) -> type[EyrieError]:
    if code.startswith("provider.") and code != "provider.notFound":
        return ProviderError
    others = {"storage.failed": StorageError, "daemon.crashed": ConnectionLostError, "internal": EyrieError}
    return others.get(code, RefusalError)


def not_found(entity: str, entity_id: str) -> EyrieError:
    return EyrieError(f"{entity}.notFound", f"There is no {entity} {entity_id!r}. Check the id.")


def conflict(message: str) -> EyrieError:
    return EyrieError("resource.conflict", message)


def over_limit(message: str) -> EyrieError:
    return EyrieError("limit.exceeded", message)


def invalid(field: str, problem: str) -> EyrieError:
    return EyrieError("validation.failed", f"{field} {problem}.", {"field": field})
