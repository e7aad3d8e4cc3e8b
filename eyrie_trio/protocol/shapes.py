"""The maps that travel on the wire, under their wire names. Times are milliseconds since the epoch."""

from typing import TYPE_CHECKING, Any, Generic, Literal, NotRequired, TypedDict, TypeVar

from eyrie_trio.protocol.option_shapes import ShownOptions
from eyrie_trio.protocol.scalars import ClientTool as ClientTool
from eyrie_trio.protocol.scalars import ConfigValue as ConfigValue
from eyrie_trio.protocol.scalars import ContinueCause as ContinueCause
from eyrie_trio.protocol.scalars import McpServer as McpServer
from eyrie_trio.protocol.scalars import NativeOptions as NativeOptions
from eyrie_trio.protocol.scalars import RunLimits as RunLimits

_Entity = TypeVar("_Entity")

if TYPE_CHECKING:  # An event is one flat map. A type checker sees a TypedDict for each type of event.
    from eyrie_trio.protocol.event_shapes import ApprovalRequest as ApprovalRequest
    from eyrie_trio.protocol.event_shapes import Event as Event
    from eyrie_trio.protocol.event_shapes import InputRequest as InputRequest
    from eyrie_trio.protocol.event_shapes import Item as Item
    from eyrie_trio.protocol.event_shapes import ToolRequest as ToolRequest
else:
    Event = Item = ApprovalRequest = InputRequest = ToolRequest = dict[str, Any]

View = Literal["settled", "full"]
Role = Literal["assistant", "reasoning", "plan"]
Mode = Literal["ask", "acceptEdits", "auto", "plan", "full"]
RunKind = Literal["turn", "control", "background"]
RunStatus = Literal["running", "completed", "failed", "interrupted"]
StopReason = Literal["endTurn", "maxTokens", "maxTurns", "budget", "refusal"]
Interrupter = Literal["user", "shutdown"]
SessionStatus = Literal["idle", "active", "suspended", "closed", "error"]
TaskStatus = Literal["todo", "inProgress", "review", "done", "cancelled"]
ToolKind = Literal["read", "edit", "delete", "move", "search", "execute", "think", "fetch", "agent", "other"]
ToolStatus = Literal["completed", "failed", "denied", "cancelled"]
Decision = Literal["allow", "allowSession", "deny", "cancel"]
OptionDecision = Literal["allow", "allowSession", "allowAlways", "deny", "denyAlways", "cancel"]
UsageGroup = Literal["day", "project", "provider", "model"]
EndReason = Literal["deleted", "shutdown", "overflow", "failed"]


class Empty(TypedDict):
    pass


class Listing(TypedDict, Generic[_Entity]):
    items: list[_Entity]
    nextCursor: NotRequired[str]


class ErrorInfo(TypedDict):
    code: str
    message: str
    data: NotRequired[dict[str, Any]]


class DaemonInfo(TypedDict):
    protocolVersion: int
    version: str
    pid: int
    home: str
    defaultProvider: str
    limits: dict[str, int]
    methods: list[str]


# Prompts


class TextPart(TypedDict):
    type: Literal["text"]
    text: str


class ImagePart(TypedDict):
    """An uploaded image. The daemon fills in `mimeType` on `message.user`."""

    type: Literal["image"]
    uploadId: str
    mimeType: NotRequired[str]


class ResourcePart(TypedDict):
    """A file that an editor attaches. `text` is its unsaved content, and is not logged."""

    type: Literal["resource"]
    uri: str
    name: NotRequired[str]
    text: NotRequired[str]


class FilePart(TypedDict):
    """An uploaded file, such as a PDF. The daemon fills in `mimeType` on `message.user`."""

    type: Literal["file"]
    uploadId: str
    name: NotRequired[str]
    mimeType: NotRequired[str]


Part = TextPart | ImagePart | ResourcePart | FilePart


class Upload(TypedDict):
    id: str
    mimeType: str
    size: int
    data: NotRequired[bytes]


# Parts of events


class Location(TypedDict):
    path: str
    line: NotRequired[int]


class FileChange(TypedDict):
    """A changed file. `added` and `removed` count lines, and are absent for a binary file."""

    path: str
    kind: Literal["add", "update", "delete"]
    added: NotRequired[int]
    removed: NotRequired[int]


class Diff(TypedDict):
    """The change to one file. `truncated` says that it is too large to show.

    From `run.diff` and `worktree.diff`, `unified` is a patch with git's own headers. `lossy` says that it
    cannot be applied, because the file is binary or its text is not UTF-8. The last diff of a list has
    `hasMore` if further files were left out.
    """

    path: str
    kind: Literal["add", "update", "delete"]
    unified: str
    oldText: NotRequired[str]
    newText: NotRequired[str]
    truncated: NotRequired[bool]
    lossy: NotRequired[bool]
    hasMore: NotRequired[bool]


class ToolImage(TypedDict):
    uploadId: str
    mimeType: str


class PlanStep(TypedDict):
    text: str
    status: Literal["pending", "inProgress", "completed"]


class ApprovalOption(TypedDict):
    """One way to answer an approval. Choosing it switches the session to `mode`, if that is set."""

    id: str
    decision: OptionDecision
    label: str
    mode: NotRequired[str]


class QuestionOption(TypedDict):
    id: str
    label: str
    description: NotRequired[str]


class Question(TypedDict):
    id: str
    header: NotRequired[str]
    text: str
    options: list[QuestionOption]
    multiple: bool
    freeText: bool
    secret: bool


class Usage(TypedDict):
    """What a run used. `inputTokens` includes `cachedTokens`. An unknown value is absent, never 0."""

    inputTokens: NotRequired[int]
    outputTokens: NotRequired[int]
    cachedTokens: NotRequired[int]
    costUsd: NotRequired[float]


class UsageTotal(TypedDict):
    """What a group of runs used. `day` is like `2026-01-31`, and `project` and `provider` are ids."""

    day: NotRequired[str]
    project: NotRequired[str]
    provider: NotRequired[str]
    model: NotRequired[str]
    runs: int
    usage: Usage


# Providers


class Auth(TypedDict):
    """Whether the agent is logged in. `command` is what to run in a terminal to log in."""

    status: Literal["ok", "required", "unknown"]
    hint: NotRequired[str]
    command: NotRequired[str]


class Account(TypedDict):
    label: NotRequired[str]
    plan: NotRequired[str]


class UsageLimit(TypedDict):
    """One of the account's quotas."""

    id: str
    name: str
    usedPercent: NotRequired[float]
    resetsAt: NotRequired[int]


class Model(TypedDict):
    """A model. `efforts` lists the values that it takes for the setting `effort`, if they are known."""

    id: str
    name: str
    default: NotRequired[bool]
    description: NotRequired[str]
    efforts: NotRequired[list[str]]
    defaultEffort: NotRequired[str]


class ConfigChoice(TypedDict):
    value: str
    name: str


class ConfigField(TypedDict):
    id: str
    name: str
    type: Literal["select", "string", "boolean"]
    default: NotRequired[ConfigValue]
    choices: NotRequired[list[ConfigChoice]]


class SlashCommand(TypedDict):
    """A command of the agent's own, sent as prompt text: `/name`."""

    name: str
    description: str
    hint: NotRequired[str]


class Capabilities(TypedDict):
    """What an agent can do. Most flags are named after the option or parameter that needs them.

    `fork` says that the agent can branch its own conversation. `controls` lists the commands of
    `control.run`. `costLimit` allows `limits.maxCostUsd`, `editInput` the `input` of `approval.respond`,
    `stopTool` `tool.stop`, and `files` file parts. `native` allows `session.native` and the option `native`.
    `policy` allows `policy.deny`. Without `imageTypes`, the agent takes any type of image.
    """

    images: bool
    steer: bool
    fork: bool
    mcp: bool
    controls: list[str]
    imageTypes: NotRequired[list[str]]
    files: NotRequired[bool]
    instructions: NotRequired[bool]
    env: NotRequired[bool]
    additionalDirs: NotRequired[bool]
    limits: NotRequired[bool]
    costLimit: NotRequired[bool]
    tools: NotRequired[bool]
    outputSchema: NotRequired[bool]
    ephemeral: NotRequired[bool]
    native: NotRequired[bool]
    editInput: NotRequired[bool]
    stopTool: NotRequired[bool]
    policy: NotRequired[bool]


class SessionOptions(TypedDict):
    models: list[Model]
    sessionConfig: list[ConfigField]
    commands: list[SlashCommand]


class ProviderConfig(TypedDict):
    """How to start an agent. `env` is never sent back: replies have `envNames`, which requests ignore."""

    executablePath: NotRequired[str]
    args: NotRequired[list[str]]
    env: NotRequired[dict[str, str]]
    envNames: NotRequired[list[str]]


class Provider(SessionOptions):
    """An agent that can be started. `path` is its program, and `problem` says why it cannot be used."""

    id: str
    kind: str
    name: str
    builtin: bool
    available: bool
    auth: Auth
    capabilities: Capabilities
    config: ProviderConfig
    path: NotRequired[str]
    version: NotRequired[str]
    minimumVersion: NotRequired[str]
    problem: NotRequired[str]
    account: NotRequired[Account]
    limits: NotRequired[list[UsageLimit]]


# Sessions


class QueuedPrompt(TypedDict):
    id: str
    text: str
    clientMessageId: NotRequired[str]
    notBefore: NotRequired[int]


class Queue(TypedDict):
    """The prompts that wait. `resumesAt` is when an automatic prompt is due, which goes before them."""

    held: bool
    items: list[QueuedPrompt]
    resumesAt: NotRequired[int]


class Session(ShownOptions, TypedDict):
    """A conversation with an agent. `usage` sums its own runs, and `forkedFrom` is a session's id.

    `waitingFor` names the kinds of request that are pending. `lastError` is why the latest run failed. An
    `ephemeral` session may have no task or project. Those ids are then empty.
    """

    id: str
    taskId: str
    projectId: str
    providerId: str
    cwd: str
    status: SessionStatus
    title: NotRequired[str]
    providerSessionId: NotRequired[str]
    lastRunId: NotRequired[str]
    lastRunStatus: NotRequired[RunStatus]
    lastSeq: int
    pendingRequests: int
    waitingFor: NotRequired[list[Literal["approval", "input", "clientTool"]]]
    lastError: NotRequired[ErrorInfo]
    queue: Queue
    readSeq: int
    usage: NotRequired[Usage]
    forkedFrom: NotRequired[str]
    metadata: NotRequired[dict[str, Any]]
    revision: int
    createdAt: int
    updatedAt: int
    archivedAt: NotRequired[int]


class Run(TypedDict):
    """A run, whose events follow number `afterSeq`. If `inherited`, a fork or an import copied it.

    `usage` grows while the run is open. `model` is the model that it began with, as the agent names it.
    """

    id: str
    sessionId: str
    kind: RunKind
    status: RunStatus
    afterSeq: int
    inherited: NotRequired[bool]
    startedAt: int
    completedAt: NotRequired[int]
    rewound: NotRequired[bool]
    error: NotRequired[ErrorInfo]
    model: NotRequired[str]
    usage: NotRequired[Usage]
    output: NotRequired[Any]
    interruptedBy: NotRequired[Interrupter]


class KeptFile(TypedDict):
    """A file that a rewind leaves as it is. `reason` is a sentence for the user."""

    path: str
    reason: str


class Rewound(TypedDict):
    """What a rewind changed, or would. A dry run has no `runId`. If `truncated`, a list is incomplete."""

    files: list[FileChange]
    kept: NotRequired[list[KeptFile]]
    truncated: NotRequired[bool]
    runId: NotRequired[str]


class Page(TypedDict):
    """The events numbered in (`afterSeq`, `throughSeq`]. A missing number is one that the view hides."""

    events: list[Event]
    afterSeq: int
    throughSeq: int
    lastSeq: int


class Snapshot(TypedDict):
    """A session at one instant. `run` is the open run; `open` has unfinished items' events before `page`."""

    session: Session
    run: NotRequired[Run]
    approvals: list[ApprovalRequest]
    inputs: list[InputRequest]
    clientTools: list[ToolRequest]
    page: Page
    open: list[Event]


class NativeResult(TypedDict):
    """The reply to `session.native`. `result` is the agent's answer, unchanged."""

    result: Any


class Deleted(TypedDict):
    id: str


# Notifications


class Claimed(TypedDict):
    """`attempt` is 1 for a call's first claim. If it is more, an earlier attempt may have had effects."""

    attempt: int


class Subscribed(TypedDict):
    subscriptionId: str


class EventsNotification(Page):
    subscriptionId: str
    sessionId: str


class Change(TypedDict):
    """The current state of an entity that changed. Without `value`, the entity was deleted."""

    entity: Literal["project", "task", "label", "repo", "worktree", "session"]
    id: str
    revision: int
    value: NotRequired[dict[str, Any]]


class ChangesNotification(TypedDict):
    subscriptionId: str
    changes: list[Change]


class SubscriptionEnded(TypedDict):
    subscriptionId: str
    reason: EndReason


# The board and worktrees


class Project(TypedDict):
    id: str
    name: str
    trusted: bool
    repoIds: list[str]
    metadata: NotRequired[dict[str, Any]]
    revision: int
    createdAt: int
    updatedAt: int
    archivedAt: NotRequired[int]


class Repo(TypedDict):
    id: str
    path: str
    setup: NotRequired[str]
    teardown: NotRequired[str]
    copy: NotRequired[list[str]]
    revision: int
    createdAt: int


class WorkingDir(TypedDict):
    path: str
    repoId: NotRequired[str]


class Task(TypedDict):
    id: str
    projectId: str
    parentId: NotRequired[str]
    title: str
    description: NotRequired[str]
    status: TaskStatus
    priority: int
    position: int
    labelIds: list[str]
    workingDirs: list[WorkingDir]
    metadata: NotRequired[dict[str, Any]]
    revision: int
    createdAt: int
    updatedAt: int
    archivedAt: NotRequired[int]


class DeletedTasks(Deleted):
    deletedTaskIds: list[str]


class Label(TypedDict):
    id: str
    projectId: str
    name: str
    color: NotRequired[str]
    revision: int


class CommandResult(TypedDict):
    """How a repo's `setup` or `teardown` went. `output` is the end of what it printed."""

    status: Literal["running", "completed", "failed"]
    exitCode: NotRequired[int]
    output: NotRequired[str]


class Worktree(TypedDict):
    """A git worktree that the daemon manages. `warnings` say what it lacks, such as a submodule's files."""

    id: str
    taskId: str
    repoId: str
    path: str
    branch: str
    baseRef: NotRequired[str]
    setup: NotRequired[CommandResult]
    warnings: NotRequired[list[str]]
    revision: int


class RemovedWorktree(TypedDict):
    """The result of a removal. `ignored` lists the ignored files and folders that were deleted unsaved."""

    savedRef: NotRequired[str]
    ignored: NotRequired[list[str]]
    truncated: NotRequired[bool]
    teardown: NotRequired[CommandResult]
    deletedBranch: NotRequired[str]


class WorktreeStatus(TypedDict):
    """A worktree against its base. `ahead` and `behind` count commits, and `uncommitted` counts files.

    `branch` is absent if `HEAD` is detached. `unpushed` counts the commits that `upstream` lacks.
    """

    branch: NotRequired[str]
    head: str
    baseRef: str
    ahead: int
    behind: int
    uncommitted: int
    files: list[FileChange]
    truncated: NotRequired[bool]
    merging: NotRequired[bool]
    conflicts: NotRequired[list[str]]
    upstream: NotRequired[str]
    unpushed: NotRequired[int]


class Committed(TypedDict):
    commit: str


class Pushed(TypedDict):
    remote: str
    branch: str
    commit: str


# History


class SearchHit(TypedDict):
    """An event that has the text. `title` is its session's, and `createdAt` is the event's own."""

    sessionId: str
    sessionSeq: int
    snippet: str
    title: NotRequired[str]
    createdAt: int


class FoundFiles(TypedDict):
    """Absolute paths, best match first. If `truncated`, the directory has more files than were searched."""

    items: list[str]
    truncated: NotRequired[bool]


class Exported(TypedDict):
    path: str


class Conversation(TypedDict):
    """A conversation in an agent's own history. `sessionId` is set if a session here continues it."""

    providerSessionId: str
    sessionId: NotRequired[str]
    cwd: str
    title: str
    updatedAt: int


# Debugging


class Backup(TypedDict):
    """A copy of the home. `warnings` say what it lacks."""

    path: str
    bytes: int
    warnings: NotRequired[list[str]]


class StorageInfo(TypedDict):
    """The home's sizes and counters. `backlog` counts what is deleted but not yet removed from the disk."""

    dbBytes: int
    walBytes: int
    rawBytes: int
    snapshotBytes: int
    events: int
    backlog: int
    slowAppends: int
    lateEventsDropped: int
    rawFailures: int


class RawLine(TypedDict):
    rawSeq: int
    type: str
    role: NotRequired[str]
    itemId: NotRequired[str]
    occurredAt: NotRequired[int]
    raw: Any


class RawPage(TypedDict):
    items: list[RawLine]
    skipped: int
