"""What `tools/record-transcripts acp` records."""

from eyrie_trio.protocol.events import (
    ApprovalRequested,
    InputRequested,
    RunCompleted,
    SessionUpdated,
    ToolDelta,
)
from eyrie_trio.protocol.signals import BackgroundEnded
from eyrie_trio.providers.contract import ApprovalAnswer, Resume
from tests.support.mock_model import Call, Fail, Run, Say, Think, Wait, Write
from tests.support.transcripts import against

PROVIDER = "opencode"


async def _answered_turn(take, run_id, decision, *replies):
    await take.call("prompt", run_id, [take.script(*replies)])
    asked = await take.until(ApprovalRequested)
    await take.call("answer_approval", asked.approval_id, ApprovalAnswer(decision))
    await take.until(RunCompleted)


async def _tour(take):
    await take.turn("text", [Think("Let me ", "think."), Say("Hel", "lo.")])
    await _answered_turn(take, "write", "allow", [Say("Writing."), Write("a.txt", "apple\n")], Say("Done."))
    failing = Run("touch made; echo one; sleep 1; echo two; sleep 1; exit 3")
    await _answered_turn(take, "command", "allow", failing, Say("Done."))
    await _answered_turn(take, "denied", "deny", Write("b.txt", "banana\n"), Say("Done."))
    await take.turn("bad-request", Fail(400))


async def opencode(take):
    async with take.connect():
        await _tour(take)
        await take.turn("bad-key", Fail(401, "Incorrect API key provided."))
        todos = [{"content": "Peel", "status": "in_progress", "priority": "high"}]
        await take.turn("todos", Call("todowrite", {"todos": todos}), Say("Done."))
        await take.call("prompt", "killed", [take.script(Run("echo up; sleep 60"))])
        asked = await take.until(ApprovalRequested)
        await take.call("answer_approval", asked.approval_id, ApprovalAnswer("allow"))
        await take.until(ToolDelta)
        await take.call("interrupt", "killed")
        await take.until(RunCompleted)


@against("gemini")
async def gemini(take):
    async with take.connect():
        await _tour(take)
        await take.turn("bad-key", Fail(401))
        await take.turn("retried", [Fail(503, times=1), Say("Whole.")])
        await _answered_turn(take, "always", "allowSession", Write("c.txt", "cherry\n"), Say("Done."))
        await take.turn("unasked", Write("d.txt", "date\n"), Say("Done."))


@against("qwen")
async def qwen(take):
    options = [{"label": label, "description": f"The {label} one"} for label in ("red", "blue")]
    asking = Call(
        "ask_user_question", {"questions": [{"question": "Which?", "header": "Colour", "options": options}]}
    )
    async with take.connect(trusted=True):
        await _tour(take)
        await take.turn("bad-key", Fail(401))
        await take.call("prompt", "question", [take.script(asking, Say("Done."))])
        asked = await take.until(InputRequested)
        await take.call("answer_input", asked.input_id, {"0": ["blue"]})
        await take.until(RunCompleted)


@against("qwen")
async def qwen_plan(take):
    async with take.connect(mode="plan"):
        await take.call(
            "prompt", "plan", [take.script(Call("exit_plan_mode", {"plan": "1. Peel"}), Say("Done."))]
        )
        asked = await take.until(ApprovalRequested)
        await take.call("answer_approval", asked.approval_id, ApprovalAnswer("allow", "proceed_once"))
        await take.until(RunCompleted)


@against("gemini")
async def gemini_load(take):
    async with take.connect():
        await take.turn("first", Say("Apple."))
    known = next(
        body for body in take.bodies if isinstance(body, SessionUpdated) and body.provider_session_id
    )
    async with take.connect(mode="plan", resume=Resume(known.provider_session_id)):
        await take.turn("second", Say("Banana."))


@against("qwen")
async def qwen_background(take):
    gate = take.work / "gate"
    brief = take.script([Wait(gate), Run("touch made")], Say("Made."))
    delegating = Call("agent", {"description": "Make", "prompt": brief, "subagent_type": "general-purpose"})
    async with take.connect(mode="full", trusted=True):
        await take.turn("turn", delegating, Say("Delegated."), Say("It is made."))
        gate.touch()
        await take.until(BackgroundEnded)
