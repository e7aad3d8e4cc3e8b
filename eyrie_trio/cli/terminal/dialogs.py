"""The dialogs at the terminal: an agent's approvals and questions, and whether to trust a project."""

import os
import sys
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from functools import cache
from pathlib import Path
from typing import Final

from eyrie_trio import host
from eyrie_trio.cli.lookup import list_all
from eyrie_trio.cli.terminal import output
from eyrie_trio.cli.terminal.output import ago, err, say, styled
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.git.layout import checkout_of, project_folders, repository_of
from eyrie_trio.protocol.shapes import ApprovalOption, Event, Project, Question, Session

REQUESTS: Final = ("approval.requested", "input.requested")

_CHOICES_MAX: Final = 20
_KEYS: Final = {"allow": "y", "allowSession": "s", "allowAlways": "a", "deny": "n", "cancel": "q"}
_KEY_WORDS: Final = {"yes": "y", "always": "a", "no": "n"}
_REFUSALS: Final = ("deny", "denyAlways", "cancel")  # Only these may be followed by a reason.
_ANY_LOOSER_MODE: Final = ", or pass --mode acceptEdits or --mode full"
_LOOSER_MODES: Final[dict[object, str]] = {"acceptEdits": ", or pass --mode full", "auto": "", "full": ""}
_NO_TERMINAL: Final = "Nobody could be asked: `eyrie run` has no terminal."

# Trust applies to every agent that works in the project, so the files of all agents count.
AGENT_FILES: Final = (
    *("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", "QWEN.md"),
    *(".agents", ".claude", ".codex", ".gemini", ".mcp.json", ".opencode", ".qwen"),
    *("opencode.json", "opencode.jsonc"),
)
_DECLINED: Final = "eyrie.trustDeclined"  # In the project's metadata.


class Keyboard:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    async def read_line(self, prompt: str, *, secret: bool = False) -> str | None:
        """Reads one line, or returns None for Ctrl-D. Input typed before the prompt is discarded."""
        import trio  # A short command has no event loop, and makes one only to ask.

        if not trio.lowlevel.in_trio_task():
            return trio.run(lambda: self.read_line(prompt, secret=secret))
        line = b""
        with host.fresh_terminal_input(self._descriptor, echo=not secret) as read_line:
            say(err, styled(f"  {prompt}", "bold"), end=" ")
            try:
                line = await read_line()
            finally:
                if secret or not line.endswith(b"\n"):
                    say(err)
        return line.decode(errors="replace").strip() if line.endswith(b"\n") else None

    async def confirm(self, question: str, *, default: bool) -> bool:
        """Asks for yes or no. Ctrl-D means no."""
        answers = {"": default, "y": True, "yes": True, "n": False, "no": False}
        while (line := await self.read_line(f"{question} ({'Y/n' if default else 'y/N'}):")) is not None:
            if line.lower() in answers:
                return answers[line.lower()]
        return False

    def reserved(self) -> AbstractAsyncContextManager[None]:
        """Reserves the keyboard while a request is put to the user."""
        return nullcontext()


def find_keyboard(*, stdin_is_spent: bool = False) -> Keyboard | None:
    """Finds the user's terminal. If stdin carried the prompt, it is read through stderr, as a pager does."""
    source = sys.stderr if stdin_is_spent and not sys.stdin.isatty() else sys.stdin
    return Keyboard(source.fileno()) if source.isatty() and sys.stderr.isatty() else None


async def ask_until_resolved(eyrie: Client, request: Event, keyboard: Keyboard | None) -> None:
    """Asks until the request is resolved: from here, by another client, or by the end of its run."""
    import trio  # Only commands that have an event loop get here.

    if request.get("answered"):
        return
    kind = request["type"].removesuffix(".requested")

    async def ask() -> None:
        if keyboard:
            err.print(end="\a")
        try:
            async with keyboard.reserved() if keyboard else nullcontext():
                await (_answer_approval if kind == "approval" else answer_questions)(eyrie, request, keyboard)
        except EyrieError as error:
            if error.code not in ("resource.conflict", "daemon.crashed"):  # The log shows how it ended.
                raise

    later_events = eyrie.follow(request["sessionId"], after_seq=request["sessionSeq"])
    async with aclosing(later_events), trio.open_nursery() as nursery:
        nursery.start_soon(ask)
        async for event in later_events:
            if event["type"] == f"{kind}.resolved" and event[f"{kind}Id"] == request[f"{kind}Id"]:
                break
        nursery.cancel_scope.cancel()


async def _answer_approval(eyrie: Client, request: Event, keyboard: Keyboard | None) -> None:
    ids = (request["sessionId"], request["approvalId"])
    if keyboard is None:
        mode = (await eyrie.session.get(request["sessionId"])).get("sessionConfig", {}).get("mode")
        advice = f"To allow it, run on a terminal{_LOOSER_MODES.get(mode, _ANY_LOOSER_MODE)}."
        say(err, styled(f"  There is no terminal to ask on. {advice}", "yellow"))
        await eyrie.approval.respond(*ids, "deny", message=_NO_TERMINAL)
        return
    options = _by_key(request["options"])
    say(err)
    for key, option in options.items():
        say(err, styled(f"  [{key}] ", "bold yellow"), option["label"])
    while (line := await keyboard.read_line(f"Your choice ({'/'.join(options)}):")) is not None:
        word, _, message = line.partition(" ")
        key = word.lower().rstrip(",.:")
        chosen = options.get(_KEY_WORDS.get(key, key))
        if chosen and (not message or chosen["decision"] in _REFUSALS):
            await eyrie.approval.respond(*ids, option_id=chosen["id"], message=message.strip() or None)
            return
    await eyrie.approval.respond(*ids, "deny")


def _by_key(options: list[ApprovalOption]) -> dict[str, ApprovalOption]:
    """Gives a letter to the first option with each common decision, and a number to any other."""
    keyed: dict[str, ApprovalOption] = {}
    for number, option in enumerate(options, 1):
        letter = _KEYS.get(option["decision"])
        keyed[letter if letter and letter not in keyed else str(number)] = option
    return keyed


async def answer_questions(eyrie: Client, request: Event, keyboard: Keyboard | None) -> None:
    if keyboard is None:
        say(err, styled("  There is no terminal to ask on, so the agent gets no answer.", "yellow"))
    answers = await _read_answers(request["questions"], keyboard) if keyboard else {}
    await eyrie.input.respond(request["sessionId"], request["inputId"], answers)


async def _read_answers(questions: list[Question], keyboard: Keyboard) -> dict[str, list[str]]:
    answers: dict[str, list[str]] = {}
    for question in questions:
        about = (question.get("header") or question["text"]) if len(questions) > 1 else "Your answer"
        while not answers.get(question["id"]):
            line = await keyboard.read_line(f"{about} ({answer_forms(question)}):", secret=question["secret"])
            if line is None:
                return {}
            answers[question["id"]] = parse_answer(question, line)
    return answers


def answer_forms(question: Question) -> str:
    numbers = "numbers with commas" if question["multiple"] else "a number"
    words = "hidden" if question["secret"] else "your own words"
    forms = {numbers: bool(question["options"]), words: question["freeText"]}
    return " or ".join(form for form, is_allowed in forms.items() if is_allowed)


def parse_answer(question: Question, text: str) -> list[str]:
    """Returns the ids of the options that the text names, or else allowed free text, or else nothing."""
    options = question["options"]
    ids = {name.casefold(): option["id"] for option in options for name in (option["id"], option["label"])}
    ids |= {str(number): option["id"] for number, option in enumerate(options, 1)}
    whole = text.strip().casefold()
    is_list = question["multiple"] and whole not in ids
    names = [name.strip() for name in whole.split(",")] if is_list else [whole]
    if all(name in ids for name in names):
        return list(dict.fromkeys(ids[name] for name in names))
    return [text] if question["freeText"] and text else []


async def choose_session(eyrie: Client, keyboard: Keyboard | None, cwd: str, provider_id: str | None) -> str:
    """Offers the latest sessions of the directory's repository and its worktrees. Returns the chosen id."""
    if keyboard is None:
        raise EyrieError("validation.failed", "--resume needs a terminal to ask on. Use --session ID.")
    repository = cache(lambda folder: repository_of(checkout_of(folder) or host.real_path(folder)))
    here = [s for s in await list_all(eyrie.session.list) if repository(s["cwd"]) == repository(cwd)]
    used = [each for each in here if "lastRunId" in each and provider_id in (None, each["providerId"])]
    if not used:
        raise EyrieError("session.notFound", f"No session in {cwd} has had a turn. `eyrie ls` shows all.")
    choices = {str(number): session for number, session in enumerate(used[:_CHOICES_MAX], 1)}
    rows = ([n, s["providerId"], ago(s["updatedAt"]), s.get("title", "")] for n, s in choices.items())
    output.print_table(["#", "agent", "updated", "title"], rows, err)
    if len(used) > _CHOICES_MAX:
        output.hint("For an older one, pass --session with its id from `eyrie ls`.")
    while (line := await keyboard.read_line("Go on with which? (a number, or Enter for 1):")) is not None:
        if chosen := choices.get(line or "1"):
            return chosen["id"]
    raise KeyboardInterrupt


async def set_trust(eyrie: Client, project_id: str, *, trusted: bool) -> Project:
    return await eyrie.project.update(project_id, trusted=trusted, metadata={_DECLINED: not trusted or None})


async def offer_trust(eyrie: Client, session: Session, keyboard: Keyboard) -> None:
    """Asks, once for each project, whether agents may use the repository's own settings."""
    folders = project_folders(session["cwd"])
    found = [name for name in AGENT_FILES if any(_has_content(folder / name) for folder in folders)]
    if not (found and session["projectId"]):  # A throwaway session may have no project.
        return
    project = await eyrie.project.get(session["projectId"])
    if project["trusted"] or _DECLINED in project.get("metadata", {}):
        return
    say(err, output.asking(f"{project['name']} has its own settings for agents: {', '.join(found)}"))
    say(err, "  They can run programs as you, so they are skipped unless you trust it.")
    trusted = await keyboard.confirm("Trust this project?", default=False)
    await set_trust(eyrie, project["id"], trusted=trusted)
    say(err)


def _has_content(path: Path) -> bool:
    """Whether there is more than an empty folder, which Codex's sandbox leaves behind."""
    return os.path.isfile(path) or any(path.glob("*"))


def hint_at_waiting(request: Event) -> None:
    verb = "approve" if request["type"] == "approval.requested" else "answer"
    output.hint(f"  Waiting for: eyrie session {verb} {output.short(request['sessionId'])}")
