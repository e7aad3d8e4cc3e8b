"""All that Codex's own schema says it can send is translated, or is listed here with a reason."""

import json
import subprocess
from fnmatch import fnmatchcase

import pytest

from eyrie_trio.protocol.events import Notice
from eyrie_trio.protocol.signals import NoRaw
from eyrie_trio.providers.common.jsonrpc import JsonRpc
from tests.providers.codex.replay import translator_for

pytestmark = pytest.mark.real_agent

NOT_ASKED_FOR = (
    "It follows only a request that we never make. A native call can, and `native.events` logs it."
)
ITS_OWN_APP = "It is about how Codex's own app lists or presents threads."
OUR_REVIEWER = "It tells of a review in progress. The review's outcome is logged."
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
    "item/autoApprovalReview/started": OUR_REVIEWER,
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
    "thread/started": "The reply to our request has the thread, and a sub-agent's is known by its turn.",
    "thread/status/changed": "Turns and requests tell the same.",
    "thread/unarchived": NOT_ASKED_FOR,
    "turn/diff/updated": "A growing copy of the patches, each of which is on its tool call.",
    "turn/moderationMetadata": "Opaque data for the vendor's own clients.",
    "windowsSandbox/setupCompleted": NOT_ASKED_FOR,
}
REFUSED_REQUESTS = {
    "account/chatgptAuthTokens/refresh": "Only for a client that holds the login itself.",
    "applyPatchApproval": "Only for turns of the first protocol.",
    "attestation/generate": "Only for a client that offers it.",
    "currentTime/read": "Only for a client that keeps Codex's clock.",
    "execCommandApproval": "Only for turns of the first protocol.",
}
IGNORED_ITEMS = {
    "enteredReviewMode": "It repeats the request for a review.",
    "functionCallOutput": "It repeats a `toolOutput` of the client's, which we never send.",
    "hookPrompt": "What a hook told the model. `hook/completed` tells the user.",
}
CHOSEN = {"threadId": "thread", "turnId": "turn", "itemId": "call"}


class Schema:
    def __init__(self, sandbox):
        argv = ["codex", "app-server", "generate-json-schema", "--experimental", "--out", sandbox.work]
        subprocess.run(sandbox.command(argv), env=sandbox.env, cwd=sandbox.work, check=True)
        types = json.loads((sandbox.work / "codex_app_server_protocol.schemas.json").read_text())
        self._types = types["definitions"] | types["definitions"]["v2"]

    def samples(self, union):
        """One message of each kind, by its method or type."""
        messages = [self._sample(variant) for variant in self._types[union]["oneOf"]]
        return {message.get("method") or message["type"]: message for message in messages}

    def _sample(self, shape, depth=0):
        match shape:
            case {"$ref": reference}:
                return self._sample(self._types[reference.rpartition("/")[2]], depth)
            case {"enum": values}:
                return "failed" if "failed" in values else values[0]
            case {"properties": fields, "oneOf": [*_, last]}:
                return self._sample({"properties": fields}, depth) | self._sample(last, depth)
            case {"properties": fields}:
                names = fields if depth < 3 else shape.get("required", ())
                return {name: CHOSEN.get(name) or self._sample(fields[name], depth + 1) for name in names}
            case {"allOf": [first, *_]} | {"anyOf": [first, *_]} | {"oneOf": [first, *_]}:
                return self._sample(first, depth)
            case {"items": member}:
                return [self._sample(member, depth + 1)] if depth < 6 else []
            case {"type": [kind, *_] | kind}:
                return {"string": "text", "boolean": True, "integer": 1, "number": 1}.get(kind, {})
        return {}


def effects_of(message):
    """What the translator logs or sends on hearing this, in a turn that has a call open."""
    sent = []
    translator = translator_for(JsonRpc(sent.append))
    translator.thread_opened({"thread": {"id": "thread"}})
    translator.prompt("run", ["Go."])
    translator.translate({"id": 1, "result": {"turn": {"id": "turn"}}})
    call = {"type": "sleep", "id": "call", "durationMs": 1}
    translator.translate({"method": "item/started", "params": {"turnId": "turn", "item": call}})
    if message["method"] == "serverRequest/resolved":
        asked = {"id": message["params"]["requestId"], "method": "item/fileChange/requestApproval"}
        translator.translate({**asked, "params": CHOSEN})
    sent.clear()
    return [body for body in translator.translate(message) if not isinstance(body, NoRaw)] + sent


def listed(names, table):
    return {name for name in names if any(fnmatchcase(name, pattern) for pattern in table)}


def test_every_notification_request_and_item_has_an_effect_or_is_ignored_for_a_reason(sandbox, each_version):
    schema = Schema(sandbox)
    items = {
        name: {"method": "item/completed", "params": {**CHOSEN, "item": item}}
        for name, item in schema.samples("ThreadItem").items()
    }
    notifications = schema.samples("ServerNotification")
    for method in ("item/started", "item/completed"):
        notifications[method]["params"]["item"] = items["commandExecution"]["params"]["item"]
    notifications["turn/started"]["params"]["threadId"] = "sub-agent"
    notifications["turn/completed"]["params"]["turn"]["id"] = "turn"

    for messages, table in [(notifications, IGNORED_NOTIFICATIONS), (items, IGNORED_ITEMS)]:
        assert {name for name, it in messages.items() if not effects_of(it)} == listed(messages, table)

    requests = {name: effects_of(it) for name, it in schema.samples("ServerRequest").items()}
    refused = {name for name, effects in requests.items() if isinstance(effects[0], Notice)}
    assert refused == listed(requests, REFUSED_REQUESTS)
