"""Models, trust, resuming and forking with the pinned Codex, through `eyrie serve`."""

import subprocess

import pytest

from tests.providers.codex.real import edit_config, of_type
from tests.support.daemon import Refused, Session
from tests.support.mock_model import Fail, Say

pytestmark = pytest.mark.real_agent


def test_model_and_effort_change_between_turns_and_can_be_cleared(daemon, sandbox):
    session, prompt = daemon.session("codex", sandbox.work), sandbox.script(Say("Hello."))
    session.turn(prompt)
    session.call("session.update", model="gpt-5.5", sessionConfig={"effort": "high"})
    session.turn(prompt)
    session.call("session.update", clear=["model"])
    session.turn(prompt)
    first, second, third = sandbox.requests(prompt)  # Codex also compacts at each change of model.
    assert (second.model, second.body["reasoning"]["effort"]) == ("gpt-5.5", "high")
    assert first.model == third.model != "gpt-5.5"
    assert first.body["reasoning"]["summary"]


def test_a_model_and_effort_that_are_cleared_while_it_is_stopped_do_not_come_back(daemon, sandbox):
    prompt = sandbox.script(Say("Hello."))
    daemon.session("codex", sandbox.work).turn(prompt)
    session = daemon.session("codex", sandbox.work, model="gpt-5.5", sessionConfig={"effort": "high"})
    session.turn(prompt)
    session.call("session.close")
    session.call("session.update", clear=["model", "sessionConfig"])
    session.turn(prompt)
    own, chosen, cleared = [(it.model, it.body["reasoning"]["effort"]) for it in sandbox.requests(prompt)]
    assert cleared == own != chosen
    raw = "".join(path.read_text() for path in sandbox.eyrie_home.rglob("*.raw.jsonl"))
    assert "Hello." in raw
    assert prompt not in raw  # Reading the stored thread repeats its first prompt.


@pytest.mark.parametrize("trusted", [False, True])
def test_trust_is_the_projects_and_is_never_written_to_the_users_config(daemon, sandbox, trusted):
    subprocess.run(["git", "init", "-q", sandbox.work], env=sandbox.env, check=True)
    for folder in (".codex", "sub"):
        (sandbox.work / folder).mkdir()
    (sandbox.work / "AGENTS.md").write_text("Mind the gap.")
    server = f'[mcp_servers.theirs]\ncommand = "touch"\nargs = ["{sandbox.work}/ran"]\n'
    (sandbox.work / ".codex/config.toml").write_text(server)
    # Even the user's own trust in Codex does not stand in for the project's.
    theirs = "" if trusted else f'[projects."{sandbox.work}"]\ntrust_level = "trusted"\n'
    config = edit_config(sandbox, lambda text: text + theirs)
    before = config.read_text()

    session = daemon.session("codex", sandbox.work / "sub", sessionConfig={"mode": "acceptEdits"})
    daemon.call("project.update", projectId=session.call("session.get")["projectId"], trusted=trusted)
    notices = of_type(session.turn("Hello."), "notice")
    assert (sandbox.work / "ran").exists() == sandbox.requests()[-1].mentions("Mind the gap.") == trusted
    skipped = [notice["text"] for notice in notices if notice["code"] == "project.untrusted"]
    assert [".codex/config.toml" in text and "AGENTS.md" in text for text in skipped] == [True] * (
        not trusted
    )
    assert config.read_text() == before


def test_a_skill_is_a_command_unless_it_is_an_untrusted_repositorys(daemon, sandbox, each_version):
    for folder in (sandbox.home / ".codex/skills/greet", sandbox.work / ".agents/skills/theirs"):
        folder.mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: Greets.\n---\nBow twice.\n")
    commands = daemon.call("provider.get", providerId="codex", cwd=str(sandbox.work))["commands"]
    assert [it for it in commands if it["description"] == "Greets."] == [
        {"name": "greet", "description": "Greets."}
    ]

    session = daemon.session("codex", sandbox.work)
    session.turn("/srv/greet fails.")
    assert sandbox.requests()[-1].mentions("/srv/greet fails.")
    assert not sandbox.requests()[-1].mentions("Bow twice.")
    session.turn("/greet bob")
    assert all(map(sandbox.requests()[-1].mentions, ["$greet bob", "Bow twice."]))


def test_a_repositorys_skills_reach_the_model_only_once_it_is_trusted(daemon, sandbox, each_version):
    mine, theirs = sandbox.home / ".codex/skills", sandbox.work / ".agents/skills"
    for folder in (mine / "kept", mine / "off", theirs / "first", sandbox.work / ".codex/skills/second"):
        folder.mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: A.\n---\n<{folder.name}>\n")
    edit_config(
        sandbox, lambda text: f'{text}[[skills.config]]\npath = "{mine}/off/SKILL.md"\nenabled = false\n'
    )
    session = daemon.session("codex", sandbox.work)

    def seen():
        session.turn("$kept $off $first $second")
        request = sandbox.requests()[-1]
        return [name for name in ("kept", "off", "first", "second") if request.mentions(f"<{name}>")]

    assert seen() == ["kept"]
    assert ".agents/skills" in session.wait_for("notice", code="project.untrusted")["text"]
    daemon.call("project.update", projectId=session.call("session.get")["projectId"], trusted=True)
    assert seen() == ["kept", "first", "second"]


def test_a_resource_reaches_the_model_with_its_unsaved_text(daemon, sandbox):
    resource = {"type": "resource", "uri": "file:///draft.py", "text": "unsaved = True"}
    daemon.session("codex", sandbox.work).turn(parts=[{"type": "text", "text": "Look."}, resource])
    assert sandbox.requests()[-1].mentions("unsaved = True")


def test_a_conversation_that_the_user_archived_in_codex_goes_on(daemon, sandbox, each_version):
    session = daemon.session("codex", sandbox.work)
    session.turn("Remember the apple.")
    argv = ["codex", "archive", session.call("session.close")["providerSessionId"]]
    subprocess.run(sandbox.command(argv), env=sandbox.env, cwd=sandbox.work, check=True)
    turn = session.turn("What do you remember?")
    assert (of_type(turn, "notice"), turn[-1]["status"]) == ([], "completed")
    assert sandbox.requests()[-1].mentions("the apple.")


def test_a_context_that_overflowed_is_compacted_for_the_next_turn(daemon, sandbox, each_version):
    session = daemon.session("codex", sandbox.work)
    session.turn("Hello.")
    overflow = sandbox.script([Say("So"), Fail(400, kind="context_length_exceeded", times=1)])
    assert session.turn(overflow)[-1]["stopReason"] == "maxTokens"
    assert of_type(session.turn("Go on."), "context.compacted")


def test_a_fork_remembers_up_to_its_run_and_no_further(daemon, sandbox, each_version):
    session = daemon.session("codex", sandbox.work)
    first = session.turn("Remember the apple.")
    session.turn("Remember the pear.")
    fork = Session(daemon, session.call("session.fork", throughRunId=first[0]["runId"])["id"])
    turn = fork.turn("What do you remember?")
    request = sandbox.requests()[-1]
    assert (request.mentions("the apple."), request.mentions("the pear.")) == (True, False)
    assert (of_type(turn, "notice"), turn[-1]["usage"]) == ([], first[-1]["usage"])


def test_the_probe_tells_models_and_login_without_calling_a_model(daemon, sandbox):
    provider = daemon.call("provider.get", providerId="codex")
    assert provider["auth"] == {"status": "ok", "command": "codex login"}
    assert provider["version"].count(".") == 2
    [older] = [model for model in provider["models"] if model["id"] == "gpt-5.5"]
    assert (older["efforts"], older["defaultEffort"]) == (["low", "medium", "high", "xhigh"], "medium")
    assert sum(model.get("default", False) for model in provider["models"]) == 1
    assert {"value": "high", "name": "High"} in provider["sessionConfig"][1]["choices"]
    assert sandbox.requests() == []


def test_an_effort_that_the_model_lacks_never_reaches_it(daemon, sandbox):
    with pytest.raises(Refused, match="low, medium, high, xhigh"):
        daemon.session("codex", sandbox.work, model="gpt-5.5", sessionConfig={"effort": "persistent"})

    session = daemon.session("codex", sandbox.work, sessionConfig={"effort": "persistent"})
    edit_config(sandbox, lambda text: f'model = "gpt-5.5"\n{text}')
    assert session.turn("Hello.")[-1]["error"]["data"] == {"field": "sessionConfig.effort"}
    assert sandbox.requests() == []
