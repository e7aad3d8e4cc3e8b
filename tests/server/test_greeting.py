"""Whose environment an agent gets from a shared daemon."""

import pytest

from tests.support.daemon import Daemon
from tests.support.mock_model import Run, Say
from tests.support.system import IS_WINDOWS


def test_an_agent_gets_its_own_clients_environment_which_is_never_stored(shared_home):
    shared_home.relay(FLAVOUR="first", ONLY_FIRST="1").call("initialize")
    second = shared_home.relay(FLAVOUR="second-flavour", NOT_TEXT="\udcff", CLAUDECODE="1")
    second.session("demo", shared_home.work).turn("hello")

    [agent] = [each for each in shared_home.daemons()[0].children() if each.name() != "conhost.exe"]
    assert (agent.environ()["FLAVOUR"], agent.environ()["NOT_TEXT"]) == ("second-flavour", "\udcff")
    assert not agent.environ().keys() & {"ONLY_FIRST", "CLAUDECODE"}
    unreadable = {shared_home.path / "lock"} if IS_WINDOWS else set()
    for file in set(shared_home.path.rglob("*")) - unreadable:
        assert not (file.is_file() and b"second-flavour" in file.read_bytes())


def test_a_provider_is_looked_for_on_the_askers_path(shared_home):
    (shared_home.work / ("my-agent.exe" if IS_WINDOWS else "my-agent")).touch(0o755)
    first, second = shared_home.relay(), shared_home.relay(PATH=str(shared_home.work))
    added = first.call("provider.add", providerId="mine", kind="acp", config={"executablePath": "my-agent"})

    assert not added["available"]
    assert second.call("provider.list")["items"][-1]["available"]
    assert "cannot start" in second.call("provider.get", providerId="mine")["problem"]  # It is an empty file.
    assert "was not found" in first.call("provider.get", providerId="mine")["problem"]


@pytest.mark.real_agent
@pytest.mark.parametrize("provider_id", ["claude-code", "codex"])
def test_a_real_agents_command_sees_its_own_clients_variables(sandbox, provider_id):
    sandbox.require(provider_id)
    sandbox.env["DATABASE_URL"] = "a"
    with Daemon.in_sandbox(sandbox, "--shared") as first:
        first.call("initialize")
        sandbox.env["DATABASE_URL"] = "b"
        with Daemon.in_sandbox(sandbox, "--shared") as second:
            session = second.session(provider_id, sandbox.work, sessionConfig={"mode": "full"})
            session.turn(sandbox.script(Run("echo $DATABASE_URL > seen"), Say("Done.")))

    assert (sandbox.work / "seen").read_text() == "b\n"
