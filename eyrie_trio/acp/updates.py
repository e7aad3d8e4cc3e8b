"""From a session's events to ACP's updates. It does no I/O.

Text that was sent cannot be amended, so a message's text is sent once, and a change of mind is said in words.
"""

from typing import Final

from eyrie_trio.acp.calls import Calls
from eyrie_trio.acp.content import text_block
from eyrie_trio.acp.editor import Fields
from eyrie_trio.protocol.shapes import Event

WITHDRAWN: Final = "\n\n*[The agent withdrew the text above.]*\n\n"
REWOUND: Final = "The latest turns were taken back. Open the session again to see it without them."


class Translator:
    def __init__(self, *, takes_notices: bool, takes_terminals: bool) -> None:
        self.calls = Calls(takes_terminals=takes_terminals)
        self._takes_notices = takes_notices
        self._sent: dict[int, list[str]] = {}  # Of each open message, by `openedSeq`.
        self._shown_in_run: set[int] = set()
        self._notice_count = 0

    def translate(self, event: Event) -> list[Fields]:
        match event["type"]:
            case "message.delta":
                self._sent.setdefault(event["openedSeq"], []).append(event["text"])
                return self._say(event, event["text"])
            case "message.completed":
                return self._complete(event)
            case "message.retracted":
                opened_seq = event["openedSeq"]
                was_shown = self._sent.pop(opened_seq, None) or opened_seq in self._shown_in_run
                return self._say(event, WITHDRAWN) if was_shown else []
            case "plan.updated" if "parentToolCallId" not in event:
                return [{"sessionUpdate": "plan", "entries": list(map(_plan_entry, event["steps"]))}]
            case "context.updated" if "maxTokens" in event:
                used, size = event["usedTokens"], event["maxTokens"]
                return [{"sessionUpdate": "usage_update", "used": used, "size": size}]
            case "context.compacted":
                return [self.notice("info", "The conversation was compacted.")]
            case "session.rewound":
                return [self.notice("warning", REWOUND)]
            case "notice":
                return [self.notice(event["level"], event["text"])]
            case "run.completed":
                self._shown_in_run.clear()
        return self.calls.translate(event)

    def notice(self, level: str, text: str) -> Fields:
        """For an editor with no place for notices, only an error goes among the agent's own words."""
        if self._takes_notices:
            return {"sessionUpdate": "notice", "severity": level, "title": text}
        self._notice_count += 1
        role = "assistant" if level == "error" else "reasoning"
        return _chunk(role, f"notice-{self._notice_count}", f"\n\n{text}\n\n")

    def _complete(self, event: Event) -> list[Fields]:
        sent, text = "".join(self._sent.pop(event["openedSeq"], [])), event.get("text", "")
        if text.startswith(sent):
            return self._say(event, text.removeprefix(sent))
        if not text or text.split() == sent.split():
            return []
        return self._say(event, WITHDRAWN + text)

    def _say(self, event: Event, text: str) -> list[Fields]:
        if not text:
            return []
        self._shown_in_run.add(event["openedSeq"])
        if "parentToolCallId" not in event:
            return [_chunk(event["role"], f"message-{event['openedSeq']}", text)]
        if event["role"] == "assistant":  # A sub-agent's words are not the answer, but its call's output.
            self.calls.add_output(event["parentToolCallId"], text)
        return []


def user_chunk(event: Event, block: Fields) -> Fields:
    message_id = f"message-{event['sessionSeq']}"
    return {"sessionUpdate": "user_message_chunk", "messageId": message_id, "content": block}


def _chunk(role: str, message_id: str, text: str) -> Fields:
    kind = "agent_thought_chunk" if role == "reasoning" else "agent_message_chunk"
    return {"sessionUpdate": kind, "messageId": message_id, "content": text_block(text)}


def _plan_entry(step: Fields) -> Fields:
    status = "in_progress" if step["status"] == "inProgress" else step["status"]
    return {"content": step["text"], "priority": "medium", "status": status}
