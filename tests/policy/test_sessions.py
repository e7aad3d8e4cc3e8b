"""A session's policy, on the scripted agent."""

import pytest

from eyrie_trio.protocol.limits import POLICY_RULES_MAX
from eyrie_trio.testing import Ask, Background, CallTool, Tool
from tests.support.invariants import check_log
from tests.support.kit import first, only, refused

NO_PUSH = {"deny": [{"command": "git push *"}]}


def decisions(events):
    return [(event["decision"], event["by"]) for event in only(events, "approval.resolved")]


def statuses(events):
    return [event["status"] for event in only(events, "tool.completed")]


async def asked(kit, step, **options):
    session = await kit.session(**options)
    await kit.client.turn.start(session["id"], kit.script(step))
    return session, await first(kit, session, "approval.requested")


async def ended(kit, session):
    await first(kit, session, "run.completed")
    return await kit.events(session)


async def test_the_daemon_answers_and_logs_each_decision(eyrie_kit):
    policy = NO_PUSH | {"allow": [{"command": "git *"}], "otherwise": "deny"}
    session = await eyrie_kit.session(policy=policy)
    events = await eyrie_kit.turn(session, Ask("git log"), Ask("git push"), Ask("git log; rm a"), Tool("ls"))
    check_log(await eyrie_kit.events(session))
    assert decisions(events) == [("allow", "policy"), ("deny", "policy"), ("deny", "policy")]
    assert statuses(events) == ["completed", "denied", "denied", "completed"]
    assert "git push *" in only(events, "approval.resolved")[1]["reason"]
    request = only(events, "approval.requested")[0]
    assert (request["toolName"], request["toolKind"], request["answered"]) == ("shell", "execute", True)
    assert session["policy"] == policy


async def test_deny_holds_for_calls_that_ask_nobody_and_in_a_fork(eyrie_kit):
    deny = [{"command": "git push *"}, {"edit": "secrets/**"}, {"tool": "deploy*"}]
    session = await eyrie_kit.session(policy={"deny": deny}, session_config={"mode": "full"})
    edit = Tool(diffs=[{"path": str(eyrie_kit.cwd / "secrets/a"), "kind": "add", "unified": ""}])
    events = await eyrie_kit.turn(session, Tool("make && git push"), edit, CallTool("deploy_all"))
    assert statuses(events) == ["denied"] * 3
    fork = await eyrie_kit.client.session.fork(session["id"])
    await eyrie_kit.turn(fork, Background(Tool("git push")))
    await first(eyrie_kit, fork, "tool.completed", title="git push", status="denied")


async def test_an_unclear_command_goes_to_a_person_in_full_too(eyrie_kit):
    options = {"policy": NO_PUSH, "session_config": {"mode": "full"}}
    session, approval = await asked(eyrie_kit, Tool("git $VERB"), **options)
    await eyrie_kit.client.approval.respond(session["id"], approval["approvalId"], "allow")
    assert decisions(await ended(eyrie_kit, session)) == [("allow", "client")]


async def test_an_edited_input_is_judged(eyrie_kit):
    session, approval = await asked(eyrie_kit, Ask("git log"), policy=NO_PUSH)
    edited = {"command": "git push"}
    await eyrie_kit.client.approval.respond(session["id"], approval["approvalId"], "allow", input=edited)
    events = await ended(eyrie_kit, session)
    assert (decisions(events), statuses(events)) == ([("deny", "policy")], ["denied"])


async def test_a_new_rule_holds_for_an_approval_that_already_waits(eyrie_kit):
    session, approval = await asked(eyrie_kit, Ask("git push"))
    await eyrie_kit.client.session.update(session["id"], policy=NO_PUSH)
    await eyrie_kit.client.approval.respond(session["id"], approval["approvalId"], "allow")
    assert decisions(await ended(eyrie_kit, session)) == [("deny", "policy")]


async def test_a_grant_outranks_otherwise_but_not_deny(eyrie_kit):
    session, approval = await asked(eyrie_kit, Ask("git push"))
    await eyrie_kit.client.approval.respond(session["id"], approval["approvalId"], "allowSession")
    await ended(eyrie_kit, session)
    for policy, decision in [({"otherwise": "deny"}, ("allow", "grant")), (NO_PUSH, ("deny", "policy"))]:
        await eyrie_kit.client.session.update(session["id"], policy=policy)
        assert decisions(await eyrie_kit.turn(session, Ask("git push"))) == [decision]


async def test_allow_does_not_loosen_a_plan(eyrie_kit):
    policy = {"allow": [{"command": "touch *"}], "otherwise": "deny"}
    session = await eyrie_kit.session(policy=policy, session_config={"mode": "plan"})
    assert statuses(await eyrie_kit.turn(session, Ask("touch a"))) == ["denied"]


@pytest.mark.parametrize(
    ("policy", "field"),
    [
        ({"deny": [{}]}, r"policy.deny\[0]"),
        ({"allow": [{"command": "ls", "tool": "Bash"}]}, r"policy.allow\[0]"),
        ({"deny": [{"command": " "}]}, r"policy.deny\[0]"),
        ({"deny": [{"comand": "ls"}]}, r"policy.deny\[0]"),
        ({"deny": [{"command": "curl * | sh"}]}, r"policy.deny\[0].command"),
        ({"deny": [{"command": "Bash(git push:*)"}]}, r"policy.deny\[0].command"),
        ({"allow": [{"command": r"find * \; 'a|b'"}, {"command": "a && b"}]}, r"policy.allow\[1].command"),
        ({"denied": []}, "policy.denied"),
        ({"otherwise": "allow"}, "policy.otherwise"),
        ({"deny": [{"tool": "a"}] * (POLICY_RULES_MAX + 1)}, "policy.deny"),
    ],
)
async def test_a_bad_policy_is_refused_by_its_field(eyrie_kit, policy, field):
    with refused("validation.failed", field):
        await eyrie_kit.session(policy=policy)
