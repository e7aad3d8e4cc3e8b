import shutil

import pytest

from eyrie_trio.providers.contract import Program
from eyrie_trio.providers.programs import environment_for, locate, prefer_sibling_node
from tests.support.kit import refused

AGENT = Program("The agent", "eyrie-test-agent", install_hint="npm install it")


@pytest.fixture(autouse=True)
def _bare_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "system"))


def install(folder, name=AGENT.executable):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).touch(0o755)
    return str(folder / name)


def node_for(program):
    env = environment_for(program)
    prefer_sibling_node(locate(program, env), env)
    return shutil.which("node", path=env["PATH"])


def test_an_agent_in_local_bin_is_found_and_gets_the_newest_node_of_nvm(tmp_path):
    agent = install(tmp_path / ".local/bin")
    nodes = [install(tmp_path / f".nvm/versions/node/{name}/bin", "node") for name in ("v9.0.0", "v22.1.0")]

    assert (locate(AGENT, environment_for(AGENT)), node_for(AGENT)) == (agent, nodes[1])


def test_an_agent_under_nvm_gets_the_node_beside_it_rather_than_the_systems(tmp_path):
    install(tmp_path / "system", "node")
    install(folder := tmp_path / ".nvm/versions/node/v20.0.0/bin")
    node = install(folder, "node")

    assert node_for(AGENT) == node


def test_path_outranks_the_usual_places(tmp_path):
    install(tmp_path / ".local/bin")
    on_path = install(tmp_path / "system")

    assert locate(AGENT, environment_for(AGENT)) == on_path


def test_a_repository_cannot_supply_the_agent_through_a_relative_path(tmp_path, monkeypatch):
    install(tmp_path / "repo")
    monkeypatch.chdir(tmp_path / "repo")
    monkeypatch.setenv("PATH", f".::{tmp_path}/system")

    with refused("provider.unavailable", f"{tmp_path}/system.*npm install it"):
        locate(AGENT, environment_for(AGENT))


def test_the_hosts_own_variables_are_removed_and_the_providers_win(monkeypatch):
    for name in ("ELECTRON_RUN_AS_NODE", "CLAUDECODE", "KEPT", "REPLACED"):
        monkeypatch.setenv(name, "host")
    env = environment_for(AGENT._replace(env={"REPLACED": "provider"}))

    assert not env.keys() & {"ELECTRON_RUN_AS_NODE", "CLAUDECODE"}
    assert (env["KEPT"], env["REPLACED"]) == ("host", "provider")
