"""Every size, depth and count that has a limit. `initialize` and the docs both read this table."""

from typing import Final, NamedTuple

KIB: Final = 1024
MIB: Final = 1024 * KIB


class Limit(NamedTuple):
    value: int
    meaning: str
    beyond: str  # What happens past the limit.


LIMITS: Final[dict[str, Limit]] = {}

_INVALID: Final = "`validation.failed`"
_SKIPPED: Final = "Skipped with a `notice`; the turn goes on"
_NO_SNAPSHOT: Final = "The turn has no snapshot, and gets a `notice`"


def _limit(name: str, value: int, meaning: str, beyond: str = "`limit.exceeded`") -> int:
    LIMITS[name] = Limit(value, meaning, beyond)
    return value


FRAME_BYTES_MAX: Final = _limit("frameBytes", 32 * MIB, "One request", "`frame.tooLarge`")
REQUEST_VALUES_MAX: Final = _limit("requestValues", 10_000, "Keys and values in one request")
NESTING_MAX: Final = _limit(
    "nesting", 128, "Depth of free-form data, such as a tool's input", "The event becomes a `notice`"
)
AGENT_LINE_BYTES_MAX: Final = _limit("agentLineBytes", 64 * MIB, "One line from an agent", _SKIPPED)
AGENT_LINE_VALUES_MAX: Final = _limit(
    "agentLineValues", 1_000_000, "JSON values in one line from an agent", _SKIPPED
)
OPEN_ITEMS_MAX: Final = _limit(
    "openItems",
    1000,
    "A session's unfinished messages, calls and requests",
    "The oldest end, with a `notice`",
)
WAITING_EVENTS_MAX: Final = _limit(
    "waitingEvents", 1000, "Notices that wait for the next run", "The oldest are dropped"
)
HELD_READS_MAX: Final = _limit(
    "heldReads",
    16,
    "Reads of an agent's output held while the disk fails",
    "The rest is lost, with a `notice`",
)
AGENT_INPUT_BYTES_MAX: Final = _limit(
    "agentInputBytes", 256 * MIB, "Input that an agent has yet to read", "The agent is stopped"
)
PREVIEW_BYTES_MAX: Final = _limit(
    "previewBytes",
    256 * KIB,
    "A file shown whole in a Claude Code diff, or attached to a prompt as text",
    "Only the change is shown; an attachment goes as a file",
)
USAGE_TOTALS_MAX: Final = _limit("usageTotals", 50_000, "Items of one `usage.list`")
UPLOAD_BYTES_MAX: Final = _limit("uploadBytes", 20 * MIB, "One upload")
PROMPT_IMAGE_BYTES_MAX: Final = _limit("promptImageBytes", 100 * MIB, "The images and files of one prompt")
PROMPT_PARTS_MAX: Final = _limit("promptParts", 256, "Parts of one prompt", _INVALID)
REQUESTS_IN_FLIGHT_MAX: Final = _limit("requestsInFlight", 1024, "Unanswered requests of one connection")
BYTES_IN_FLIGHT_MAX: Final = _limit(
    "bytesInFlight", 64 * MIB, "Unanswered requests of one connection, in total"
)
UNREAD_BYTES_MAX: Final = _limit(
    "unreadBytes", 32 * MIB, "Replies that a client has yet to read", "Its next request waits"
)
SUBSCRIPTIONS_MAX: Final = _limit("subscriptions", 1024, "Subscriptions of one connection")
CLIENT_BUFFER_BYTES_MAX: Final = _limit(
    "clientBufferBytes", 8 * MIB, "Unread events of one loop in a client", "The loop catches up from the log"
)
EDITOR_LINE_BYTES_MAX: Final = _limit("editorLineBytes", 64 * MIB, "One message to `eyrie acp`", "An error")
EDITOR_OUTPUT_CHARS_MAX: Final = _limit(
    "editorOutputChars", 64_000, "A tool's output in `eyrie acp`", "Only its end is shown"
)
LIVE_SESSIONS_MAX: Final = _limit(
    "liveSessions", 256, "Sessions at work. An idle agent is stopped to make room"
)
QUEUE_LENGTH_MAX: Final = _limit("queueLength", 100, "Queued prompts of one session")
QUEUE_BYTES_MAX: Final = _limit("queueBytes", MIB, "Queued prompts of one session, in total")
SETTING_BYTES_MAX: Final = _limit(
    "settingBytes", 256 * KIB, "A session's option, an `outputSchema` or a provider's `config`, as JSON"
)
METADATA_BYTES_MAX: Final = _limit("metadataBytes", 64 * KIB, "The `metadata` of one entity, as JSON")
ADDITIONAL_DIRS_MAX: Final = _limit("additionalDirs", 100, "A session's `additionalDirs`", _INVALID)
CLIENT_TOOLS_MAX: Final = _limit("clientTools", 128, "Client tools of one session", _INVALID)
TOOL_OUTPUT_CHARS_MAX: Final = _limit("toolOutputChars", 4 * MIB, "A client tool's `output`", _INVALID)
POLICY_RULES_MAX: Final = _limit("policyRules", 500, "Rules in a policy's `allow` or `deny`", _INVALID)
GRANTS_MAX: Final = _limit("grants", 1000, "Approvals that a session remembers", "The oldest is forgotten")
_UNCLEAR: Final = "A policy treats the command as unclear"
COMMAND_CHARS_MAX: Final = _limit("commandChars", MIB, "A command, with all that it wraps", _UNCLEAR)
COMMAND_PIPES_MAX: Final = _limit("commandPipes", 2000, "Vertical bars in one command", _UNCLEAR)
COMMAND_PARTS_MAX: Final = _limit("commandParts", 20_000, "A command's nodes, or path parts", _UNCLEAR)
COMMAND_PARSE_MS_MAX: Final = _limit("commandParseMs", 250, "CPU time to read a very large command", _UNCLEAR)
AUTOMATIC_TURNS_MAX: Final = _limit(
    "automaticTurns", 3, "Automatic prompts in a row", "The session waits for the user"
)
PROBES_MAX: Final = _limit("probes", 8, "Agents started only to ask what they offer", "The next waits")
UNSENT_CHANGES_MAX: Final = _limit(
    "unsentChanges",
    10_000,
    "Changed entities that a subscriber has yet to read",
    "The subscription ends with `overflow`",
)
TASK_DEPTH_MAX: Final = _limit("taskDepth", 10_000, "Levels of one tree of tasks")
TASK_DIRS_MAX: Final = _limit("taskWorkingDirs", 100, "Working directories of one task")
DESCRIPTION_CHARS_MAX: Final = _limit("descriptionChars", 100_000, "A task's description", _INVALID)
GIT_SECONDS_MAX: Final = _limit("gitSeconds", 600, "One git command", "`git.failed`")
SETUP_SECONDS_MAX: Final = _limit("setupSeconds", 1800, "A repo's `setup`", "It is stopped, and has failed")
TEARDOWN_SECONDS_MAX: Final = _limit(
    "teardownSeconds", 120, "A repo's `teardown`", "It is stopped, and the removal goes on"
)
SETUP_OUTPUT_BYTES_MAX: Final = _limit(
    "setupOutputBytes", 16 * KIB, "The output of `setup` or `teardown`", "Only its end is kept"
)
SETUP_CHARS_MAX: Final = _limit("setupChars", 30_000, "`setup`, `teardown` or a commit message", _INVALID)
COPY_BYTES_MAX: Final = _limit(
    "copyBytes", 4096 * MIB, "Ignored files copied into one worktree", "The rest is left out, with a warning"
)
IGNORED_NAMED_MAX: Final = _limit(
    "ignoredNamed", 1000, "Ignored paths that a worktree's removal names", "`truncated`"
)
CHANGED_FILES_MAX: Final = _limit(
    "changedFiles", 5000, "Files in one list of changes or diffs", "The rest is left out"
)
SEARCHED_FILES_MAX: Final = _limit("searchedFiles", 200_000, "Files that `file.search` reads", "`truncated`")
DIFF_FILE_BYTES_MAX: Final = _limit(
    "diffFileBytes", 4 * MIB, "A file that git compares", "Its diff is `truncated`"
)
DIFF_BYTES_MAX: Final = _limit("diffBytes", 16 * MIB, "The diffs of one answer", "The rest are `truncated`")
SNAPSHOT_SECONDS_MAX: Final = _limit("filesSnapshotSeconds", 10, "One snapshot of a checkout", _NO_SNAPSHOT)
SNAPSHOT_FILES_MAX: Final = _limit(
    "filesSnapshotFiles", 100_000, "Uncommitted files in one snapshot", _NO_SNAPSHOT
)
SNAPSHOT_BYTES_MAX: Final = _limit(
    "filesSnapshotBytes", 256 * MIB, "Uncommitted files in one snapshot, in total", _NO_SNAPSHOT
)
SNAPSHOT_FREE_BYTES_MIN: Final = _limit(
    "filesSnapshotFreeBytes", 32 * MIB, "Room that a snapshot leaves free on the home's disk", _NO_SNAPSHOT
)
SNAPSHOT_STORE_BYTES_MAX: Final = _limit(
    "filesSnapshotStoreBytes", 1024 * MIB, "All snapshots in a home", "The oldest are removed"
)
TRANSCRIPT_CHARS_MAX: Final = _limit(
    "transcriptChars", 100_000, "The transcript in a fork's first prompt", "Its middle is left out"
)
COPY_OPEN_ITEMS_MAX: Final = _limit(
    "copyOpenItems", 10_000, "Unfinished items at one point of a log that is copied", "The copy is refused"
)
ARCHIVE_BYTES_MAX: Final = _limit("archiveBytes", 16 * 1024 * MIB, "One archive, unpacked")
ARCHIVE_ENTRIES_MAX: Final = _limit("archiveEntries", 50_000, "Files in one archive")
ARCHIVE_EVENT_BYTES_MAX: Final = _limit("archiveEventBytes", 128 * MIB, "One event in an archive")
ARCHIVE_VALUES_MAX: Final = _limit("archiveValues", 2_000_000, "JSON values in one event of an archive")
TIME_MS_MAX: Final = _limit("timeMs", 2**43, "The time of an imported event", _INVALID)
PAGE_EVENTS_MAX: Final = _limit("pageEvents", 10_000, "`limit` of a page of events", _INVALID)
PAGE_BYTES_MAX: Final = _limit("pageBytes", MIB, "One page of events", "The page ends after that event")
SNAPSHOT_DELTA_BYTES_MAX: Final = _limit(
    "snapshotDeltaBytes", 4 * MIB, "Deltas in a snapshot's `open`", "Older ones are left to `events.list`"
)
LIST_ITEMS_MAX: Final = _limit("listItems", 1000, "`limit` of a list", _INVALID)
NAME_CHARS_MAX: Final = _limit("nameChars", 1000, "An id, a name or a title", _INVALID)
PATH_CHARS_MAX: Final = _limit("pathChars", 4000, "A path", _INVALID)

PAGE_EVENTS_DEFAULT: Final = 1000
LIST_ITEMS_DEFAULT: Final = 100
