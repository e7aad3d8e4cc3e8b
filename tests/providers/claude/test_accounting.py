"""Everything that the pinned SDK's types say Claude Code may send is translated, or ignored for a reason."""

import re

import pytest

from eyrie_trio.protocol.events import MessageCompleted, Notice, ToolCompleted, ToolStarted
from eyrie_trio.providers.claude.content import Content
from eyrie_trio.providers.claude.notices import limits_in
from tests.providers.claude.replaying import Replay
from tests.support.agents import CLAUDE_SDK

IGNORED_LINES = {
    "active_goal": "The state of `/goal`, for an indicator. The command's own reply says it in words.",
    "control_request_progress": "Progress of a side question, which only `session.native` can put.",
    "elicitation_complete": "The user has finished at a URL, and was asked to say so in the question.",
    "files_persisted": "Only sessions hosted in the cloud upload their files.",
    "hook_progress": "`hook_response` has all of the output.",
    "hook_started": "Only a hook's failure is told.",
    "keep_alive": "It has no content.",
    "memory_recall": "What it adds to the model's context, like any instructions, is not in the log.",
    "mirror_error": "About a copy of the transcript, which we do not ask for.",
    "prompt_suggestion": "Sent only if asked for, through `native`.",
    "thinking_tokens": "An estimate. The run's usage has the count.",
    "tool_progress": "The time that a call has taken, which a client can count.",
    "tool_use_summary": "A caption for calls that are each logged.",
    "worker_shutting_down": "Only sessions hosted in the cloud send it. A process's end is seen directly.",
}
REFUSED_REQUESTS = {
    "request_user_dialog": "Sent only to a host that names the dialogs it can draw, and we name none.",
}
IGNORED_STREAM_EVENTS = {
    "content_block_stop": "The block's `assistant` line has come before it.",
    "message_stop": "It has no content.",
}
IGNORED_DELTAS = {
    "citations_delta": "Claude Code asks for no citations.",
    "compaction_delta": "`compact_boundary` tells of a compaction.",
    "input_json_delta": "The `assistant` line has the whole input.",
    "signature_delta": "Only the model can read it.",
}
IGNORED_BLOCKS = {
    "compaction": "`compact_boundary` tells of a compaction.",
    "container_upload": "Claude Code uses no container of the API's.",
    "fallback": "`model_refusal_fallback` tells of it.",
    "mcp_tool_listing": "The tools that the model is offered, not anything that it said.",
    "redacted_thinking": "Only the model can read it.",
}
NAMED_RESULT_BLOCKS = {
    "browser_state": "Claude Code has no such tool.",
    "document": "A PDF that a tool read for the model. The call names the file.",
    "tool_reference": "A tool that a search found. Its name is all that it has.",
}
"""A tool's output names these, and leaves out what is in them."""
# The SDK lists the requests of both directions as one type. These are the host's to make.
HOSTS_REQUESTS = """
    apply_flag_settings background_tasks cancel_async_message file_suggestions get_binary_version
    get_context_usage get_hooks_listing get_session_cost get_settings get_task_output get_usage initialize
    interrupt list_models list_permission_rules mcp_call mcp_read_resource mcp_reconnect mcp_set_servers
    mcp_status mcp_toggle read_file register_repo_root reload_output_styles reload_plugins reload_skills
    rename_session rewind_files seed_read_state set_color set_has_subscribers set_max_thinking_tokens
    set_model set_permission_mode stop_task update_settings
"""


class Types:
    def __init__(self, path):
        if not path.exists():
            pytest.skip("the pinned SDK is not installed: run tools/install-agents")
        source = re.sub(r"/\*\*.*?\*/", "", path.read_text(), flags=re.DOTALL)
        declaration = r"^(?:export |declare )+(?:type|interface) (\w+)(.*(?:\n[ }].*|\n$)*)"
        self.declarations = dict(re.findall(declaration, source, re.MULTILINE))

    def kinds(self, name):
        """The `type` of each member of a union; or its `subtype`, if it is a `system` line or a request."""
        body = self.declarations[name]
        if "{" not in body:
            return {kind for member in re.findall(r"(\w+)\s*[|;]", body) for kind in self.kinds(member)}
        tags = dict(re.findall(r"^    (type|subtype): '(\w+)'", body, re.MULTILINE))
        return {tags["subtype"] if tags.get("type", "system") == "system" else tags["type"]}


@pytest.fixture(scope="module")
def sdk():
    return Types(CLAUDE_SDK / "sdk.d.ts")


@pytest.fixture(scope="module")
def api():
    return Types(CLAUDE_SDK.parent / "sdk/resources/beta/messages/messages.d.ts")


def test_every_line_is_translated_or_ignored(sdk):
    assert sdk.kinds("StdoutMessage") - set(Replay().translator.handlers) == set(IGNORED_LINES)


def test_every_request_is_answered_or_refused_with_a_notice(sdk):
    replay = Replay()
    theirs = sdk.kinds("SDKControlRequestInner") - set(HOSTS_REQUESTS.split())
    assert theirs - set(replay.translator.callbacks.handlers) == set(REFUSED_REQUESTS)
    for subtype in REFUSED_REQUESTS:
        *_, notice = replay.feed(
            {"type": "control_request", "request_id": "1", "request": {"subtype": subtype}}
        )
        assert (type(notice), replay.replies[-1]["subtype"]) == (Notice, "error")


def test_every_part_of_a_stream_is_translated_or_ignored(api):
    events = {"message_start", "message_delta", "content_block_start", "content_block_delta"}
    assert api.kinds("BetaRawMessageStreamEvent") - events == set(IGNORED_STREAM_EVENTS)
    assert api.kinds("BetaRawContentBlockDelta") - {"text_delta", "thinking_delta"} == set(IGNORED_DELTAS)


def test_every_block_of_a_reply_is_translated_or_ignored(api):
    def is_translated(kind):
        call = {"type": "tool_use", "id": "open", "name": "Tool"}
        block = {"type": kind, kind: "Words.", "id": "new", "name": "Tool", "tool_use_id": "open"}
        _, *bodies = Content("/").assistant({"message": {"content": [call, block]}})
        return any(isinstance(body, MessageCompleted | ToolStarted | ToolCompleted) for body in bodies)

    assert {kind for kind in api.kinds("BetaContentBlock") if not is_translated(kind)} == set(IGNORED_BLOCKS)


def test_every_block_of_a_tools_result_is_kept_or_named():
    types = Types(CLAUDE_SDK.parent / "sdk/resources/messages/messages.d.ts")
    members = re.search(r"content\?: string \| Array<(.*)>", types.declarations["ToolResultBlockParam"])[1]
    kinds = {kind for member in members.split(" | ") for kind in types.kinds(member)}

    def is_kept(kind):
        source, text = {"data": "Words.", "media_type": "image/png"}, {"type": "text", "text": "Words."}
        block = {**text, "type": kind, "source": source, "content": [text]}
        content = Content("/")
        content.assistant({"message": {"content": [{"type": "tool_use", "id": "call", "name": "Tool"}]}})
        result = {"type": "tool_result", "tool_use_id": "call", "content": [block]}
        return "Words." in repr(content.user({"message": {"content": [result]}}))

    assert {kind for kind in kinds if not is_kept(kind)} == set(NAMED_RESULT_BLOCKS)


def test_each_models_weekly_limit_is_a_quota():
    week = {"utilization": 12, "resets_at": "2027-01-01T00:00:00Z"}
    scoped = [
        {"display_name": "Fable 5", **week},
        {"display_name": "Opus", "utilization": 0, "resets_at": None},
    ]
    assert limits_in({"rate_limits": {"seven_day": week, "five_hour": None, "model_scoped": scoped}}) == [
        {"id": "seven_day", "name": "Weekly limit", "usedPercent": 12, "resetsAt": 1798761600000},
        {
            "id": "seven_day_fable_5",
            "name": "Weekly limit for Fable 5",
            "usedPercent": 12,
            "resetsAt": 1798761600000,
        },
        {"id": "seven_day_opus", "name": "Weekly limit for Opus", "usedPercent": 0},
    ]
