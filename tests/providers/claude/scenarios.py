"""What `tools/record-transcripts claude` records. tests/support/transcripts.py explains the mechanism."""

import os

from eyrie_trio.protocol.events import (
    BACKGROUND,
    ApprovalRequested,
    InputRequested,
    MessageDelta,
    RunCompleted,
    ToolCompleted,
    ToolStarted,
)
from eyrie_trio.protocol.signals import BackgroundEnded
from eyrie_trio.providers.contract import ApprovalAnswer
from tests.support.mock_model import Call, Cut, Fail, Run, Say, Think, Wait, Write

PROVIDER = "claude-code"


def is_noise(line):
    """Replies to our own requests never reach the translator, and the first is a long catalogue."""
    is_progress = (
        line.get("subtype") in ("thinking_tokens", "task_progress") or line.get("status") == "requesting"
    )
    is_hook = line.get("request", {}).get("subtype") == "hook_callback"
    return is_progress or is_hook or line["type"] == "control_response"


def _agent(brief, *, background):
    return Call("Agent", {"description": "Side job", "prompt": brief, "run_in_background": background})


def _in_background(command):
    return Call("Bash", {"command": command, "run_in_background": True})


async def _prompt(take, run_id, *replies):
    await take.call("prompt", run_id, [take.script(*replies)])


async def _answer(take, decision, option_id, message=None):
    asked = await take.until(ApprovalRequested)
    await take.call("answer_approval", asked.approval_id, ApprovalAnswer(decision, option_id, message))


async def blocks(take):
    async with take.connect():
        await take.turn("run-1", [Think("Let me ", "think."), Say(), Say("First ", "block."), Say("Second.")])
        await take.turn("run-2", Say("Again."))


async def stream_cut(take):
    gate = take.work / "gate"
    async with take.connect():
        await _prompt(take, "run-1", Say("Half ", Wait(gate), Cut(), "and whole."))
        await take.until(MessageDelta)
        gate.touch()
        await take.until(RunCompleted)


async def tools(take):
    (take.work / "a.txt").write_text("one\ntwo\nthree\n")
    path = str(take.work / "a.txt")
    read = Call("Read", {"file_path": path, "offset": 1})
    edit = Call("Edit", {"file_path": path, "old_string": "two", "new_string": "2"})
    async with take.connect(mode="full"):
        await take.turn("run-1", read, edit, Write("b.txt", "new\n"), Run("echo out; exit 3"), Run("echo hi"))


async def approvals(take):
    async with take.connect():
        await _prompt(take, "run-1", Run("touch a"), Run("mkdir b"), Write("c", "c\n"), Run("curl -V"))
        await _answer(take, "allowSession", "allowSession")
        await _answer(take, "deny", "deny", "Not that.")
        await _answer(take, "allowSession", "allowSession")
        await _answer(take, "cancel", "cancel")
        await take.until(RunCompleted)


async def question(take):
    sizes = [{"label": size, "description": f"Size {size}"} for size in ("S", "M", "L")]
    asked = {"question": "Which sizes?", "header": "Sizes", "options": sizes, "multiSelect": True}
    ask = Call("AskUserQuestion", {"questions": [asked]})
    async with take.connect():
        await _prompt(take, "run-1", ask, ask)
        request = await take.until(InputRequested)
        await take.call("answer_input", request.input_id, {"q1": ["S", "Enormous"]})
        await take.until(InputRequested)
        await take.call("interrupt", "run-1")
        await take.until(RunCompleted)


async def plan(take):
    propose = [Say("1. Do it"), Call("ExitPlanMode")]
    command = Run("curl -V")
    async with take.connect():
        await _prompt(take, "run-1", Call("EnterPlanMode"), command, propose, propose, command)
        await _answer(take, "deny", "deny")
        await _answer(take, "deny", "deny", "Shorter, please.")
        await _answer(take, "allowSession", "full")
        await take.until(RunCompleted)


async def todos(take):
    create = [Call("TaskCreate", {"subject": subject, "description": "."}) for subject in ("Read", "Write")]
    start = Call("TaskUpdate", {"taskId": "1", "status": "in_progress"})
    drop = Call("TaskUpdate", {"taskId": "2", "status": "deleted"})
    async with take.connect():
        await take.turn("run-1", create, [start, drop, Call("TaskList")])


async def sub_agent(take):
    async with take.connect():
        await _prompt(take, "run-1", _agent(take.script(Run("touch a"), Say("Touched.")), background=False))
        await _answer(take, "allow", "allow")
        await take.until(RunCompleted)


async def background_agent(take):
    gate = take.work / "gate"
    brief = take.script([Wait(gate), Run("touch a")], Say("Touched."))
    async with take.connect():
        await take.turn("run-1", _agent(brief, background=True), Say("Started."))
        gate.touch()
        asked = await take.until(ApprovalRequested)
        await take.turn("run-2", Say("Meanwhile."))
        await take.call("answer_approval", asked.approval_id, ApprovalAnswer("allow", "allow"))
        await take.until(BackgroundEnded)


async def background_command(take):
    command = _in_background("until [ -e gate ]; do sleep 0.1; done; echo finished")
    async with take.connect(mode="full"):
        await take.turn("run-1", command, Say("Started."))
        (take.work / "gate").touch()
        await take.until(BackgroundEnded)
        await take.until(BackgroundEnded)


async def background_stop(take):
    work = [_in_background("sleep 600"), _agent(take.script(Run("touch a")), background=True)]
    async with take.connect():
        await take.turn("run-1", work, Say("Started."))
        if not any(isinstance(body, ApprovalRequested) for body in take.bodies):
            await take.until(ApprovalRequested)
        await take.call("interrupt", BACKGROUND)
        await take.until(BackgroundEnded)
        await take.turn("run-2", Say("Next."))


async def steer(take):
    gate = take.work / "gate"
    async with take.connect():
        await _prompt(take, "run-1", Say("First ", Wait(gate), "reply."))
        await take.until(MessageDelta)
        await take.call("steer", "run-1", [take.script(Say("Second reply."))])
        gate.touch()
        await take.until(RunCompleted)
        await take.call("steer", "run-1", [take.script(Say("Late reply."))])
        await take.until(BackgroundEnded)


async def steer_at_tool(take):
    async with take.connect():
        await _prompt(take, "run-1", Run("sleep 1"))
        await take.until(ToolStarted)
        await take.call("steer", "run-1", [take.script(Say("Steered."))])
        await take.until(RunCompleted)


async def interrupts(take):
    async with take.connect():
        await _prompt(take, "text", Say("So far", hang=True))
        await take.until(MessageDelta)
        await take.call("steer", "text", [take.script(Say("Never."))])
        await take.call("interrupt", "text")
        await take.until(RunCompleted)

        await _prompt(take, "reasoning", Think("Hmm", hang=True))
        await take.until(MessageDelta)
        await take.call("interrupt", "reasoning")
        await take.until(RunCompleted)

        await _prompt(take, "approval", Run("touch a"))
        await take.until(ApprovalRequested)
        await take.call("interrupt", "approval")
        await take.until(ToolCompleted)
        await take.until(RunCompleted)

        await _prompt(take, "early", Say(hang=True))
        await take.call("interrupt", "early")
        await take.until(RunCompleted)
        await take.turn("next", Say("Still here."))


async def api_errors(take):
    os.environ["CLAUDE_CODE_MAX_RETRIES"] = "1"
    async with take.connect():
        for status in (401, 429, 500):
            await take.turn(f"run-{status}", Fail(status))


async def commands(take):
    async with take.connect():
        await take.call("control", "empty", "compact", {})
        await take.until(RunCompleted)
        await take.turn("run-1", Say("One."))
        await take.call("control", "compact", "compact", {})
        await take.until(RunCompleted)
        for command in ("usage", "model haiku", "clear"):
            await take.call("prompt", command, [f"/{command}"])
            await take.until(RunCompleted)
