"""Prints a session's events, stored or live, as a transcript for a person."""

from typing import Final, Self

from eyrie_trio.cli.errors import in_commands
from eyrie_trio.cli.lookup import list_all
from eyrie_trio.cli.terminal import output
from eyrie_trio.cli.terminal.changes import DIFF_STYLES, summary
from eyrie_trio.cli.terminal.output import Console, Text, as_json, asking, counted, moment, short, styled
from eyrie_trio.cli.terminal.screen import Screen
from eyrie_trio.client import Client
from eyrie_trio.protocol.shapes import Diff, Event, Question, Session, Usage, UsageLimit

SMOOTH_WINDOW_MS: Final = 50

_END_EVENTS: Final = 200
_OUTPUT_LINES_MAX: Final = 8
_OUTPUT_LINE_CHARS_MAX: Final = 300
_DIFF_LINES_MAX: Final = 40
_ACTIVITY_CHARS_MAX: Final = 70
_LIMIT_PERCENT_SHOWN: Final = 80
_ASIDE_STYLE: Final = "dim italic"
_DIFF_VERBS: Final = {"add": "Create", "update": "Change", "delete": "Delete"}
_NOTICE_STYLES: Final = {"info": "dim", "warning": "yellow", "error": "red"}
_STEP_MARKS: Final = {"completed": "[x]", "inProgress": "[>]"}
_DECISIONS: Final[dict[object, str]] = {
    "allow": "Allowed.",
    "allowSession": "Allowed for this session.",
    "allowAlways": "Allowed from now on.",
    "deny": "Denied.",
    "denyAlways": "Denied from now on.",
    "cancel": "Denied, and the turn was stopped.",
}
_STOP_REASONS: Final = {
    "maxTokens": "The reply was cut short at the model's limit.",
    "maxTurns": "The agent stopped at its limit of steps.",
    "budget": "The agent stopped at its limit of cost.",
    "refusal": "The model refused.",
}


class Transcript:
    """Long tool output and diffs are cut unless `whole` is set. What an approval asks about is never cut."""

    def __init__(self, aside: Console, *, whole: bool = False) -> None:
        self.screen = Screen(aside)
        self._whole = whole
        self._run_numbers: dict[str, int] | None = None
        self._streamed: dict[int, list[str]] = {}  # The deltas of open items, by `openedSeq`.
        self._tools: dict[str, Event] = {}
        self._diffs_shown: set[str] = set()
        self._limits_shown: set[str] = set()
        self._latest: int | str | None = None  # The message or tool call that was printed last.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.screen.hide_activity()
        self.screen.end_message()

    async def number_runs(self, eyrie: Client, session: Session) -> set[str]:
        """Heads each run with the number that `diff`, `undo` and `fork` take. Returns the undone ones."""
        runs = await list_all(eyrie.run.list, session_id=session["id"])
        self._run_numbers = {run["id"]: number for number, run in enumerate(runs, 1)}
        return {run["id"] for run in runs if run.get("rewound")}

    async def skip_to_end(self, eyrie: Client, session: Session, most: int = _END_EVENTS) -> int:
        """Returns the number after which the last events lie, and tells the user if that leaves any out."""
        page = await eyrie.events.list(session["id"], before_seq=session["lastSeq"] + 1, limit=most)
        if page["afterSeq"] == 0 or page["events"][0]["sessionSeq"] == 1:
            return 0
        run_starts = (event["sessionSeq"] - 1 for event in page["events"] if event.get("seq") == 1)
        whole = f"eyrie session show {short(session['id'])} --whole"
        self.screen.block(styled(f"… This is the end of it. For all: {whole}", "dim"))
        return next(run_starts, page["afterSeq"])

    def add(self, event: Event) -> None:
        if self._run_numbers is not None and event.get("seq") == 1:
            number = self._run_numbers.setdefault(event["runId"], len(self._run_numbers) + 1)
            noun = "Turn" if event["type"] == "message.user" else "Run"
            self.screen.block(styled(f"{noun} {number}", "dim"), is_heading=True)
        match event["type"].split("."):
            case ["message", "user"] if event.get("automatic"):
                self._block(styled(f"> (automatic) {event['text']}", "dim"))
            case ["message", "user"]:
                self._block(*(styled(f"> {line}", "bold cyan") for line in event["text"].split("\n")))
            case ["message", "delta" | "completed" | "retracted"]:
                self._message(event)
            case ["tool", "started" | "updated" | "delta" | "completed"]:
                self._tool(event)
            case ["approval", "requested"] if not event.get("answered"):
                self._approval(event)
            case ["approval", "resolved"]:
                self._note(event.get("reason") or _DECISIONS.get(event.get("decision"), "No longer asked."))
            case ["input", "requested"]:
                self._block(*(line for question in event["questions"] for line in _question_lines(question)))
            case ["input", "resolved"]:
                answers = "; ".join(", ".join(answer) for answer in event.get("answers", {}).values())
                self._note(f"Answered: {answers}" if answers else "Not answered.")
            case ["plan", "updated"]:
                self._block(*(f"{_STEP_MARKS.get(s['status'], '[ ]')} {s['text']}" for s in event["steps"]))
            case ["control", "requested"]:
                self._block(styled(f"> /{event['command']}", "bold cyan"))
            case ["context", "compacted"]:
                self._block(styled("The agent replaced its history with a summary.", "dim"))
            case ["clientTool", "requested"]:
                self._note(f"Waiting for the app that owns the tool {event['name']}.")
            case ["limits", "updated"]:
                self._limits(event["limits"])
            case ["files", "changed"]:
                self._block(summary(event))
            case ["session", "rewound"]:
                self._block(styled("The conversation was rewound: the agent forgot the later turns.", "dim"))
            case ["notice"]:
                self._latest = None
                style = _NOTICE_STYLES.get(event["level"], "")
                self.screen.unwrapped(styled(f"! {in_commands(event['text'])}", style))
            case ["run", "completed"]:
                self._ending(event)

    def _block(self, *lines: Text | str, of: int | str | None = None) -> None:
        self.screen.block(*lines)
        self._latest = of

    def _note(self, text: str) -> None:
        self.screen.end_message()
        self.screen.more(styled(f"  {text}", "dim"))

    def _limits(self, limits: list[UsageLimit]) -> None:
        """Shows a usage limit once, when it runs low. Agents report their limits with every turn."""
        for limit in limits:
            if limit.get("usedPercent", 0) >= _LIMIT_PERCENT_SHOWN and limit["id"] not in self._limits_shown:
                self._limits_shown.add(limit["id"])
                self._block(styled(f"! {describe_limit(limit)}", "yellow"))

    def _message(self, event: Event) -> None:
        key = event["openedSeq"]
        if event["type"] == "message.delta":
            self._streamed.setdefault(key, []).append(event["text"])
            self._write(event, event["text"])
            return
        streamed = "".join(self._streamed.pop(key, []))
        text = event.get("text") or streamed
        if event["type"] == "message.retracted":
            if streamed or self._latest == key:
                self._block(styled("! The agent took that back.", "dim"))
        elif text.startswith(streamed):
            self._write(event, text.removeprefix(streamed))
        elif text.strip() != streamed.strip():
            self._block(styled("! The agent's final wording:", "dim"))
            self._write(event, text)
        if self._latest == key:
            self.screen.end_message()

    def _write(self, event: Event, text: str) -> None:
        if not text:
            return
        if self._latest != event["openedSeq"]:
            self.screen.end_message()
            self._latest = event["openedSeq"]
        is_answer = event["role"] != "reasoning" and "parentToolCallId" not in event
        self.screen.write(text, None if is_answer else _ASIDE_STYLE)

    def _tool(self, event: Event) -> None:
        call_id = event["toolCallId"]
        if event["type"] == "tool.delta":
            self._streamed.setdefault(event["openedSeq"], []).append(event["text"])
            return
        before = self._tools.get(call_id, {})
        tool = self._tools[call_id] = before | event
        is_renamed = tool.get("title") != before.get("title")
        if is_renamed or (event["type"] == "tool.completed" and self._latest != call_id):
            mark = "  ↳ " if "parentToolCallId" in tool else "● "
            title = styled(tool.get("title") or "A tool", "bold")
            self._block(styled(mark, "blue") + title, of=call_id)
        if event["type"] == "tool.completed":
            self._tool_result(self._tools.pop(call_id))

    def _tool_result(self, tool: Event) -> None:
        streamed = "".join(self._streamed.pop(tool["openedSeq"], []))
        final = tool.get("output", "")
        text = (streamed or final) if tool.get("truncated") else (final or streamed)
        if tool["status"] == "completed" and tool.get("diffs"):
            if tool["toolCallId"] not in self._diffs_shown:
                self._print_cut(_diff_lines(tool["diffs"]), _DIFF_LINES_MAX)
        elif text.strip() and tool["status"] != "denied":
            self._print_cut([(line, "dim") for line in text.rstrip().split("\n")], _OUTPUT_LINES_MAX)
        if images := tool.get("images"):
            self.screen.more(styled(f"  [{counted(len(images), 'image')}]", "dim"))
        self._diffs_shown.discard(tool["toolCallId"])
        if tool["status"] != "completed":
            code = f" with exit code {tool['exitCode']}" if tool.get("exitCode") else ""
            self.screen.more(styled(f"  ✗ {tool['status']}{code}", "red"))

    def _print_cut(self, lines: list[tuple[str, str]], most: int | None) -> None:
        """Prints up to `most` lines, each a text and its style. With None, nothing is cut."""
        most = None if self._whole else most
        shown = [styled(f"  {line}", style) for line, style in lines[:most]]
        shown = [line.cut(_OUTPUT_LINE_CHARS_MAX) for line in shown] if most else shown
        if hidden := len(lines) - len(shown):
            shown.append(styled(f"  … {counted(hidden, 'more line')}", "dim"))
        self.screen.more(*shown)

    def _approval(self, event: Event) -> None:
        call_id = event.get("toolCallId", "")
        if self._latest == call_id and self._tools.get(call_id, {}).get("title") == event["title"]:
            self.screen.more(styled("? This needs approval.", "bold yellow"))
        else:
            self._block(asking(event["title"]), of=call_id)
        if event.get("text"):
            self.screen.markdown(event["text"])
        if event.get("diffs"):
            self._print_cut(_diff_lines(event["diffs"]), None)
            self._diffs_shown.add(call_id)
        elif event["kind"] == "tool" and event.get("input"):
            self.screen.more(*_input_lines(event["input"]))

    def _ending(self, event: Event) -> None:
        if error := event.get("error"):
            code = styled(f" ({error['code']})", "dim")
            self.screen.unwrapped(styled("Failed: ", "bold red") + in_commands(error["message"]) + code)
            if resets_at := error.get("data", {}).get("resetsAt"):
                self.screen.more(f"The limit resets {moment(resets_at)}.")
        elif event.get("interruptedBy") == "shutdown":
            self._block(styled("Interrupted. The daemon was stopped.", "yellow"))
        elif event["status"] != "completed":
            self._block(styled(f"{event['status'].capitalize()}.", "yellow"))
        elif reason := _STOP_REASONS.get(event.get("stopReason", "")):
            self._block(styled(reason, "yellow"))
        if "output" in event:
            self._block(as_json(event["output"], indent=2))
        self.screen.end_message()


def activity_of(event: Event) -> str:
    """The last line that a running tool has printed, if this event has one."""
    printed: str = event["text"].strip().rpartition("\n")[2] if event["type"] == "tool.delta" else ""
    return printed[-_ACTIVITY_CHARS_MAX:]


def describe_usage(usage: Usage) -> list[str]:
    forms = {"inputTokens": "{:,} tokens in", "outputTokens": "{:,} out", "costUsd": "${:.4f}"}
    return [forms[name].format(amount) for name in forms if (amount := usage.get(name)) is not None]


def describe_limit(limit: UsageLimit) -> str:
    used = [f"{limit['usedPercent']:.0f}% used"] if "usedPercent" in limit else []
    resets = [f"resets {moment(limit['resetsAt'])}"] if "resetsAt" in limit else []
    return f"{limit['name']}: {', '.join(used + resets) or 'use unknown'}"


def _question_lines(question: Question) -> list[Text]:
    lines = [asking(question["text"])]
    for number, option in enumerate(question["options"], 1):
        description = styled(f"  {option.get('description', '')}".rstrip(), "dim")
        lines.append(styled(f"  {number}. {option['label']}") + description)
    return lines


def _diff_lines(diffs: list[Diff]) -> list[tuple[str, str]]:
    lines = []
    for diff in diffs:
        lines.append((f"{_DIFF_VERBS.get(diff['kind'], 'Change')} {output.short_path(diff['path'])}", ""))
        body = diff["unified"].rstrip("\n").split("\n")
        first_hunk = next((index for index, line in enumerate(body) if line.startswith("@@")), 0)
        lines += [(line, DIFF_STYLES.get(line[:1], "dim")) for line in body[first_hunk:]]
    return lines


def _input_lines(tool_input: object) -> list[Text]:
    fields = tool_input if isinstance(tool_input, dict) else {"input": tool_input}
    return [
        styled(f"  {name}: ", "dim") + (it if isinstance(it, str) else as_json(it))
        for name, it in fields.items()
    ]
