"""What `tools/record-transcripts codex` has the pinned Codex do."""

from eyrie_trio.protocol.events import (
    BACKGROUND,
    ApprovalRequested,
    InputRequested,
    MessageDelta,
    RunCompleted,
    SessionUpdated,
    ToolDelta,
)
from eyrie_trio.protocol.signals import BackgroundEnded
from eyrie_trio.providers.contract import ApprovalAnswer, Resume
from tests.providers.codex.steps import (
    MCP_STUB,
    WAIT_FOR_AGENTS,
    ask,
    in_background,
    once_exists,
    patch,
    spawn,
)
from tests.support.mock_model import Call, Cut, Fail, Run, Say, Think, Wait, Write

PROVIDER = "codex"
TICKING = "while sleep 0.3; do echo tick; done"


def is_noise(line):
    """Catalogues and status lines, which would be most of every transcript."""
    statuses = ("remoteControl/", "thread/readState/", "thread/status/", "thread/settings/", "thread/goal/")
    result = line.get("result") or {}
    is_model_list = any("displayName" in entry for entry in result.get("data", ()))
    return line.get("method", "").startswith(statuses) or "config" in result or is_model_list


async def _approve(take, *decisions):
    for decision in decisions:
        asked = await take.until(ApprovalRequested)
        await take.call("answer_approval", asked.approval_id, ApprovalAnswer(decision, decision))


async def _answer(take, answers):
    await take.call("answer_input", (await take.until(InputRequested)).input_id, answers)


async def _interrupt(take, run_id):
    await take.call("interrupt", run_id)
    await take.until(RunCompleted, run_id=run_id)


async def resume(take):
    async with take.connect():
        await take.turn("run-1", [Think("Be ", "brief."), Say("Hel", "lo.")])
    thread_id = next(body.provider_session_id for body in take.bodies if isinstance(body, SessionUpdated))
    async with take.connect(resume=Resume(thread_id), mode="full"):
        await take.turn("run-2", Run("true"), Say("Again."))


async def tools(take):
    (take.work / "old.txt").write_text("one\ntwo\n")
    steps = [{"step": "Read", "status": "completed"}, {"step": "Fix", "status": "in_progress"}]
    async with take.connect(mode="full"):
        await take.turn(
            "run-1",
            Call("update_plan", {"plan": steps}),
            Run("echo early; sleep 0.5; echo late; exit 3"),
            Run("cat old.txt"),
            Write("added.txt", "new\n"),
            patch("*** Update File: old.txt", "@@", " one", "-two", "+three"),
            patch("*** Update File: old.txt", "*** Move to: moved.txt", "@@", "-one", "+zero", " three"),
            patch("*** Delete File: added.txt"),
            Say("Done."),
        )


async def approvals(take):
    async with take.connect():
        await take.call("prompt", "run-1", [take.script(Run("touch a"), Run("touch b"), Write("c", "sea\n"))])
        await _approve(take, "allowAlways", "deny", "cancel")
        await take.until(RunCompleted)
        await take.call("prompt", "run-2", [take.script(Run("touch d"))])
        await take.until(ApprovalRequested)
        await take.call("steer", "run-2", ["Never read."])
        await _interrupt(take, "run-2")


async def permissions(take):
    config = take.home / ".codex/config.toml"
    config.write_text(
        config.read_text().replace("apps = false", "apps = false, request_permissions_tool = true")
    )
    wanted = Call(
        "request_permissions", {"reason": "To fetch.", "permissions": {"network": {"enabled": True}}}
    )
    async with take.connect(mode="acceptEdits", model="gpt-5.5"):
        await take.call("prompt", "run-1", [take.script(wanted, wanted, Say("Done."))])
        await _approve(take, "deny", "allowSession")
        await take.until(RunCompleted)


async def questions(take):
    proposal = Say("<proposed_plan>\n1. Read\n", "2. Fix\n</proposed_plan>\n")
    async with take.connect(mode="plan", model="gpt-5.5"):
        await take.call("prompt", "run-1", [take.script(ask(), ask(secret=True), proposal)])
        await _answer(take, {"colour": ["Blue"]})
        await _answer(take, {})
        await take.until(RunCompleted)


async def questions_in_passing(take):
    asking = Call(
        "request_user_input_async", {"questions": [{"title": "Which?", "options": ["Red", "Blue"]}]}
    )
    async with take.connect():
        await take.call("prompt", "run-1", [take.script(asking, Say("Meanwhile", hang=True))])
        await _answer(take, {"1": ["Blue"]})
        await take.until(RunCompleted)
        await take.turn("run-2", asking, Say("Going on."))


async def mcp(take):
    broken = {"name": "broken", "command": "false"}
    calls = [Call(f"mcp__stub__{tool}") for tool in ("greet", "fail", "change", "change", "ask")]
    async with take.connect(mode="acceptEdits", mcp_servers=[MCP_STUB, broken]):
        await take.call("prompt", "run-1", [take.script(*calls, Say("Done."))])
        await _approve(take, "deny", "allowSession")
        await _answer(take, {"name": ["Ada"], "age": ["36"], "size": ["L"], "agrees": ["true"]})
        await take.until(RunCompleted)


async def failures(take):
    async with take.connect():
        await take.turn("run-1", Say("Half", Cut(), " and whole."))
        await take.turn("run-2", Fail(401))
        await take.turn("run-3", Fail(429))
        await take.turn("run-4", Fail(429, kind="usage_limit_reached"))
        await take.turn("run-5", Fail(400))
        await take.call("prompt", "run-6", ["x" * (2**20 + 1)])
        await take.until(RunCompleted)


async def steer(take):
    async with take.connect():
        await take.call("prompt", "run-1", [take.script(Say("First", hang=True))])
        await take.until(MessageDelta)
        await take.call("steer", "run-1", [take.script(Say("Second."))])
        await take.until(RunCompleted)
        await take.call("steer", "run-1", [take.script(Say("Third."))])
        await take.until(BackgroundEnded)


async def controls(take):
    async with take.connect(mode="full"):
        await take.turn("run-1", Say("Hello."))
        await take.call("control", "run-2", "compact", {})
        await take.until(RunCompleted)
        await take.call(
            "control", "run-3", "review", {"instructions": take.script(Run("true"), Say("Fine."))}
        )
        await take.until(RunCompleted)
        await take.call("control", "run-4", "review", {"instructions": take.script(Say("Hm", hang=True))})
        await _interrupt(take, "run-4")


async def interrupts(take):
    async with take.connect(mode="full"):
        await take.call("prompt", "run-1", [take.script(Say("Never done", hang=True))])
        await _interrupt(take, "run-1")
        await take.turn("run-2", in_background("sleep 600"), Say("Serving."))
        await take.call("prompt", "run-3", [take.script(Run(TICKING))])
        await take.until(ToolDelta)
        await _interrupt(take, "run-3")
        await take.call("interrupt", BACKGROUND)
        await take.until(BackgroundEnded)


async def background_commands(take):
    # The turn ends before Codex has announced this command.
    hurried = '// @exec: {"yield_time_ms": 50}\nawait tools.exec_command({cmd: "sleep 1; echo stray"});'
    async with take.connect(mode="full"):
        await take.turn("run-1", in_background(f"{once_exists('gate')}; echo late"), Say("Started."))
        (take.work / "gate").touch()
        await take.until(BackgroundEnded)
        await take.turn("run-2", Call("exec", hurried))
        await take.until(BackgroundEnded)


async def sub_agents(take):
    gate = take.work / "gate"
    async with take.connect():
        child = take.script(Run("touch a"), Say("Touched."))
        await take.call("prompt", "run-1", [take.script(spawn(child), WAIT_FOR_AGENTS, Say("Done."))])
        await _approve(take, "allow")
        await take.until(RunCompleted)
        task = Call("followup_task", {"target": "scout", "message": take.script([Wait(gate), Say("Later.")])})
        await take.turn("run-2", task, Say("Asked."))
        gate.touch()
        await take.until(BackgroundEnded)


async def older_sub_agents(take):
    async with take.connect(mode="full", model="gpt-5.5"):
        child = take.script(Run(TICKING))
        spawning = Call("multi_agent_v1.spawn_agent", {"message": child})
        await take.call("prompt", "run-1", [take.script(spawning, Say("Waiting", hang=True))])
        await take.until(ToolDelta)
        await _interrupt(take, "run-1")
