"""All that Codex's own schema says it can send is translated, or is listed here with a reason."""

import ast
import json
import subprocess
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from eyrie_trio.providers import codex

pytestmark = pytest.mark.real_agent

NOT_ASKED_FOR = (
    "It follows only a request that we never make. A native call can, and `native.events` logs it."
)
ITS_OWN_APP = "It is about how Codex's own app lists or presents threads."
OUR_REVIEWER = "It comes from the automatic reviewer, and approvals always go to the user."
RETIRED = "Codex no longer sends it. The item has the same."

IGNORED_NOTIFICATIONS = {
    "account/gatewayOAuth/changed": NOT_ASKED_FOR,
    "account/login/completed": NOT_ASKED_FOR,
    "account/updated": "The account is read at each start.",
    "app/list/updated": NOT_ASKED_FOR,
    "autoApprovalReview/strictReviewRequired": OUR_REVIEWER,
    "command/exec/outputDelta": NOT_ASKED_FOR,
    "externalAgentConfig/import/*": NOT_ASKED_FOR,
    "fs/changed": NOT_ASKED_FOR,
    "fuzzyFileSearch/*": NOT_ASKED_FOR,
    "hook/started": "Its end is told, if it has anything to say.",
    "item/autoApprovalReview/*": OUR_REVIEWER,
    "item/commandExecution/terminalInteraction": "The terminal echoes what is typed, as output.",
    "item/fileChange/outputDelta": RETIRED,
    "item/fileChange/patchUpdated": "A patch still being written. The item has it whole.",
    "item/reasoning/summaryPartAdded": "Each delta names its part.",
    "mcpServer/event/stream/notification": NOT_ASKED_FOR,
    "mcpServer/oauthLogin/completed": NOT_ASKED_FOR,
    "model/safetyBuffering/updated": "The reply is only delayed, and the run shows as running.",
    "process/*": NOT_ASKED_FOR,
    "project/changed": ITS_OWN_APP,
    "remoteControl/status/changed": ITS_OWN_APP,
    "thread/archived": NOT_ASKED_FOR,
    "thread/attachment/updated": ITS_OWN_APP,
    "thread/closed": "Only a sub-agent's thread closes, and the end of its turn has been told.",
    "thread/compacted": RETIRED,
    "thread/deleted": "We delete only a fork that could not be used.",
    "thread/environment/*": NOT_ASKED_FOR,
    "thread/goal/*": "The turns that a goal starts are background runs.",
    "thread/prediction/updated": NOT_ASKED_FOR,
    "thread/project/updated": ITS_OWN_APP,
    "thread/queue/changed": NOT_ASKED_FOR,
    "thread/readState/changed": ITS_OWN_APP,
    "thread/realtime/*": NOT_ASKED_FOR,
    "thread/reverted": NOT_ASKED_FOR,
    "thread/sample/textDelta": NOT_ASKED_FOR,
    "thread/search/partial": NOT_ASKED_FOR,
    "thread/section/changed": ITS_OWN_APP,
    "thread/settings/updated": "It repeats what we set.",
    "thread/status/changed": "Turns and requests tell the same.",
    "thread/unarchived": NOT_ASKED_FOR,
    "turn/diff/updated": "A growing copy of the patches, each of which is on its tool call.",
    "turn/moderationMetadata": "Opaque data for the vendor's own clients.",
    "windowsSandbox/setupCompleted": NOT_ASKED_FOR,
}
# Each is refused, with a notice.
IGNORED_REQUESTS = {
    "account/chatgptAuthTokens/refresh": "Only for a client that holds the login itself.",
    "applyPatchApproval": "Only for turns of the first protocol.",
    "attestation/generate": "Only for a client that offers it.",
    "currentTime/read": "Only for a client that keeps Codex's clock.",
    "execCommandApproval": "Only for turns of the first protocol.",
}
IGNORED_ITEMS = {
    "functionCallOutput": "It repeats a `toolOutput` of the client's, which we never send.",
    "hookPrompt": "What a hook told the model. `hook/completed` tells the user.",
}
TABLES = {
    "ServerNotification": IGNORED_NOTIFICATIONS,
    "ServerRequest": IGNORED_REQUESTS,
    "ThreadItem": IGNORED_ITEMS,
}


def translated_names():
    """The strings that the translator matches on: in a pattern, a comparison, a constant or a table's key."""
    names = set()
    for module in ("errors", "items", "requests", "translator"):
        for node in ast.walk(ast.parse(Path(codex.__file__).with_name(f"{module}.py").read_text())):
            match node:
                case ast.MatchValue(value=value) | ast.AnnAssign(value=value):
                    found = value.keys if isinstance(value, ast.Dict) else [value]
                case ast.Compare(comparators=[value]):
                    found = getattr(value, "elts", [value])
                case _:
                    found = []
            names |= {each.value for each in found if isinstance(each, ast.Constant)}
    return names


def test_every_notification_request_and_item_is_translated_or_ignored_for_a_reason(sandbox, each_version):
    argv = ["codex", "app-server", "generate-json-schema", "--experimental", "--out", sandbox.work]
    subprocess.run(sandbox.command(argv), env=sandbox.env, cwd=sandbox.work, check=True)
    types = json.loads((sandbox.work / "codex_app_server_protocol.schemas.json").read_text())["definitions"]
    translated = translated_names()

    for union, table in TABLES.items():
        variants = [variant["properties"] for variant in (types | types["v2"])[union]["oneOf"]]
        names = {variant.get("method", variant.get("type"))["enum"][0] for variant in variants}
        ignored = {name for name in names if any(fnmatchcase(name, pattern) for pattern in table)}
        assert names - translated == ignored
