import pytest

from tests.support.daemon import Daemon
from tests.support.mock_model import Say, Write


@pytest.mark.real_agent
def test_claude_code_behind_npms_shim_takes_a_turn_with_an_approval(sandbox):
    assert sandbox.require("claude-code").with_suffix(".cmd").exists()
    prompt = sandbox.script(Write("a.txt", "apple"), Say("Done."))
    with Daemon.in_sandbox(sandbox) as daemon:
        session = daemon.session("claude-code", sandbox.work)
        run = session.start(prompt)
        approval = session.wait_for("approval.requested")
        assert not (sandbox.work / "a.txt").exists()
        session.call("approval.respond", approvalId=approval["approvalId"], decision="allow")

        assert session.finish(run)[-1]["status"] == "completed"
        session.check()
    assert (sandbox.work / "a.txt").read_text() == "apple"
    assert sandbox.processes() == []
