"""What the native door refuses: the daemon would lose its hold on the thread, its turns or its mode."""

from typing import Final

from eyrie_trio.protocol.options import NativeOptions
from eyrie_trio.providers.jsonrpc import fields_of
from eyrie_trio.providers.native import CONVERSATION, MODE, STREAM, TURNS, Door, refuse

_MODE_FIELDS: Final = "approvalPolicy approvalsReviewer sandbox* permissions collaborationMode"

DOOR: Final = Door(
    args={STREAM: "--listen --help -h help daemon proxy generate-* --startup-oauth --print-startup-config"},
    start={
        CONVERSATION: "threadId cwd path history excludeTurns *TurnId",
        MODE: _MODE_FIELDS,
        "use ephemeral": "ephemeral",
        "use tools": "dynamicTools",
    },
    turn={
        CONVERSATION: "threadId cwd",
        TURNS: "input toolOutput clientUserMessageId *TurnId",
        MODE: _MODE_FIELDS,
    },
    methods={
        STREAM: "initialize thread/unsubscribe",
        CONVERSATION: "thread/start thread/resume thread/fork thread/archive thread/delete thread/revert "
        "thread/rollback",
        TURNS: "turn/* review/start thread/compact/start thread/shellCommand thread/queue/add "
        "thread/queue/start",
        "use session.update": "thread/settings/update",
    },
)


def check_options(native: NativeOptions) -> None:
    DOOR.check_options(native)
    config = fields_of(native.get("start", {}).get("config"))
    refuse("native.start.config", config, {"trust the project instead": "projects projects.*"})
