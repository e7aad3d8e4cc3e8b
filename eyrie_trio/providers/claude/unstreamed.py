"""Tool calls that only hooks tell of as they happen: those of a workflow's agents, and of a forked command.

Each becomes the `assistant` and `user` lines that any other sub-agent would have sent.
"""

from typing import Any, Final

Line = dict[str, Any]

_NEVER_RAN: Final = {"tool_result_meta": [{"non_execution_kind": "permission-rule"}]}
_STOPPED: Final = {"tool_result_meta": [{"call_ended": "stopped_during_run"}]}


class UnstreamedCalls:
    def __init__(self) -> None:
        self._open: dict[str, Line] = {}  # By call, what is known of the line with its result.
        self._told: set[str] = set()

    def begin(self, event: Line, parent: str | None) -> Line:
        """From `PreToolUse`."""
        call_id, place = event["tool_use_id"], {"parent_tool_use_id": parent, "agent_id": event["agent_id"]}
        self._open[call_id] = place | _NEVER_RAN
        self._told.add(call_id)
        block = {"type": "tool_use", "id": call_id, "name": event["tool_name"], "input": event["tool_input"]}
        return {"type": "assistant", "message": {"content": [block]}, **place}

    def ran(self, event: Line) -> None:
        """From `PostToolUse` or `PostToolUseFailure`. Neither comes for a call that was refused."""
        if known := self._open.get(event["tool_use_id"]):
            known |= _STOPPED if event.get("is_interrupt") else {"tool_result_meta": None}
            if "tool_response" in event:
                known["tool_use_result"] = event["tool_response"]

    def end(self, event: Line) -> list[Line]:
        """From `PostToolBatch`, which has what the model is told."""
        lines = []
        for call in event["tool_calls"]:
            if known := self._open.pop(call.get("tool_use_id"), None):
                block = {
                    "type": "tool_result",
                    "tool_use_id": call["tool_use_id"],
                    "content": call.get("tool_response"),
                    "is_error": "tool_use_result" not in known,
                }
                lines.append({"type": "user", "message": {"content": [block]}, **known})
        return lines

    def without_repeats(self, line: Line) -> Line:
        """A forked command sends its own `assistant` lines when it has ended."""
        if not self._told:
            return line
        content = [block for block in line["message"]["content"] if block.get("id") not in self._told]
        return {**line, "message": {**line["message"], "content": content}}

    def forget(self) -> None:
        """No work is left."""
        self._open.clear()
        self._told.clear()
