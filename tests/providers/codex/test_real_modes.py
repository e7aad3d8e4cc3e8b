"""No mode but `full` is looser than the user's own Codex settings."""

import subprocess

import pytest

from tests.providers.codex.real import edit_config
from tests.support.kit import notices
from tests.support.mock_model import Run, Say, Wait, Write

pytestmark = [pytest.mark.real_agent, pytest.mark.usefixtures("each_version")]

PROFILE = """\
[permissions.base]
extends = ":workspace"
filesystem = {{ "{work}/private.txt" = "deny", "{home}/mine" = "write" }}
[permissions.mine]
extends = "base"
filesystem.":workspace_roots" = {{ "**/*.env" = "deny" }}
"""


def made(sandbox, session, name):
    """Has the model write in the project, with its own tool and with a command, and outside it."""
    steps = Write(f"{name}.patched", "x\n"), Run(f"touch {name}.touched"), Run(f"touch ~/{name}.outside")
    session.turn(sandbox.script(*steps, Say("Done.")))
    return {path.suffix for folder in (sandbox.work, sandbox.home) for path in folder.glob(f"{name}.*")}


def test_each_mode_holds_after_a_change_and_after_a_resume(daemon, sandbox):
    session = daemon.session("codex", sandbox.work, sessionConfig={"mode": "plan"})
    assert made(sandbox, session, "plan") == set()
    session.call("session.update", sessionConfig={"mode": "full"})
    assert made(sandbox, session, "full") == {".patched", ".touched", ".outside"}
    session.call("session.update", sessionConfig={"mode": "acceptEdits"})
    assert made(sandbox, session, "edits") == {".patched", ".touched"}
    session.call("session.close")
    assert made(sandbox, session, "resumed") == {".patched", ".touched"}


def test_the_users_own_writable_roots_are_kept(daemon, sandbox):
    edit_config(
        sandbox, lambda text: f'{text}[sandbox_workspace_write]\nwritable_roots = ["{sandbox.home}"]\n'
    )
    session = daemon.session("codex", sandbox.work, sessionConfig={"mode": "acceptEdits"})
    assert ".outside" in made(sandbox, session, "edits")


@pytest.mark.parametrize("first", ["plan", "acceptEdits"])
def test_the_users_profile_denies_in_every_mode_but_full_which_says_so(daemon, sandbox, first):
    (sandbox.home / "mine").mkdir()
    for name in ("private.txt", "keys.env", "public.txt"):
        (sandbox.work / name).write_text(f"<{name}>")
    profile = PROFILE.format(work=sandbox.work, home=sandbox.home)
    edit_config(sandbox, lambda text: f'default_permissions = "mine"\n{text}{profile}')
    session = daemon.session("codex", sandbox.work, sessionConfig={"mode": first})

    for number, mode in enumerate([first, "full", "plan", "acceptEdits"]):
        session.call("session.update", sessionConfig={"mode": mode})
        command = f"exec 2>&-; cat *.txt *.env; touch {number} ~/mine/{number}; true"
        session.turn(sandbox.script(Run(command)))
        output = repr(sandbox.requests()[-1].body["input"][-1])
        assert "<public.txt>" in output
        assert ("<private.txt>" in output) == ("<keys.env>" in output) == (mode == "full")
        wrote = [(folder / str(number)).exists() for folder in (sandbox.work, sandbox.home / "mine")]
        assert wrote == [mode != "plan"] * 2
    assert "default_permissions (mine" in notices(session.stored())["mode.overrides"]


@pytest.mark.parametrize("whose", ["user", "project"])
def test_accepting_edits_does_not_lift_a_read_only_sandbox(daemon, sandbox, whose):
    setting = 'sandbox_mode = "read-only"\n'
    if whose == "user":
        edit_config(sandbox, lambda text: setting + text)
    else:
        (sandbox.work / ".codex").mkdir()
        (sandbox.work / ".codex/config.toml").write_text(setting)
    session = daemon.session("codex", sandbox.work, sessionConfig={"mode": "acceptEdits"})
    daemon.call("project.update", projectId=session.call("session.get")["projectId"], trusted=True)

    run = session.start(sandbox.script(Run("touch made.touched"), Write("made.patched", "x\n")))
    approval = session.wait_for("approval.requested")
    assert list(sandbox.work.glob("made.*")) == []
    session.call("approval.respond", approvalId=approval["approvalId"], decision="allow")
    assert "mode.limited" in notices(session.finish(run))
    assert (sandbox.work / "made.patched").exists()


@pytest.mark.parametrize("folder", ["work", "worktree"])
def test_accepting_edits_still_asks_where_the_user_has_told_codex_not_to_trust(daemon, sandbox, folder):
    setup = "git init && git -c user.name=A -c user.email=a@b commit --allow-empty -m A && git worktree add"
    subprocess.run(f"{setup} ../worktree", shell=True, cwd=sandbox.work, env=sandbox.env, check=True)
    cwd = sandbox.work.with_name(folder)
    edit_config(sandbox, lambda text: f'{text}[projects."{sandbox.work}"]\ntrust_level = "untrusted"\n')
    session = daemon.session("codex", cwd, sessionConfig={"mode": "acceptEdits"})
    session.start(sandbox.script(Run("touch made")))
    session.wait_for("approval.requested")
    assert "mode.limited" in notices(session.stored())
    assert not (cwd / "made").exists()


def test_a_change_of_mode_in_a_turn_says_that_it_starts_with_the_next(daemon, sandbox):
    session = daemon.session("codex", sandbox.work, sessionConfig={"mode": "full"})
    run = session.start(sandbox.script(Say("Working.", Wait(sandbox.work / "gate"))))
    session.wait_for("message.delta")
    session.call("session.update", sessionConfig={"mode": "ask"})
    assert "next turn" in session.wait_for("notice", code="mode.deferred", runId=run["id"])["text"]
    (sandbox.work / "gate").touch()
    session.finish(run)

    session.start(sandbox.script(Run("touch ~/outside")))
    session.wait_for("approval.requested")
    assert not (sandbox.home / "outside").exists()
