import shutil

import pytest

from eyrie_trio.host import command_for
from eyrie_trio.processes.environment import environment_for, locate, without_marks
from eyrie_trio.providers.contract import Program
from tests.support.kit import refused

AGENT = Program("The agent", "eyrie-test-agent", install_hint="npm install it")


@pytest.fixture(autouse=True)
def _bare_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "system"))


def install(folder, name=AGENT.executable):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).touch(0o755)
    (folder / name).write_text("#!/usr/bin/env node\n")
    return str(folder / name)


def node_for(program):
    env = environment_for(program)
    command_for(locate(program, env), env)
    return shutil.which("node", path=env["PATH"])


def test_an_agent_in_local_bin_is_found_and_gets_the_newest_node_of_nvm(tmp_path):
    agent = install(tmp_path / ".local/bin")
    nodes = [install(tmp_path / f".nvm/versions/node/{name}/bin", "node") for name in ("v9.0.0", "v22.1.0")]

    assert (locate(AGENT, environment_for(AGENT)), node_for(AGENT)) == (agent, nodes[1])


def test_an_agent_runs_on_the_node_beside_it_and_its_commands_on_the_users_first(tmp_path, monkeypatch):
    users_node = install(tmp_path / "project-tools", "node")
    agent, node = install(tmp_path / "nvm-bin"), install(tmp_path / "nvm-bin", "node")
    monkeypatch.setenv("PATH", f"{tmp_path}/project-tools:{tmp_path}/nvm-bin")

    assert command_for(agent, environment_for(AGENT)) == [node, agent]
    assert node_for(AGENT) == users_node


def test_an_agent_is_looked_for_on_its_clients_path(tmp_path):
    agent = install(tmp_path / "client")

    assert locate(AGENT, environment_for(AGENT, {"PATH": f"{tmp_path}/client"})) == agent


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


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (
            {"CLAUDE_CODE_SESSION_ID": "1", "CLAUDE_CODE_ENTRYPOINT": "cli", "CLAUDE_CODE_USE_BEDROCK": "1"},
            {"CLAUDE_CODE_USE_BEDROCK": "1"},
        ),
        (
            {
                "APPIMAGE": "/a",
                "APPDIR": "/m",
                "PYTHONHOME": "/m/usr",
                "LIBS": "/m/lib:/mine:",
                "URL": "a::b",
            },
            {"LIBS": "/mine", "URL": "a::b"},
        ),
        ({"APPDIR": "/srv", "LIBS": "/srv/lib"}, {"APPDIR": "/srv", "LIBS": "/srv/lib"}),
        ({"_PYI_APPLICATION_HOME_DIR": "/t", "_PYI_ARCHIVE_FILE": "/a", "LD_LIBRARY_PATH": "/t"}, {}),
        ({"LD_LIBRARY_PATH": "/t:/mine", "LD_LIBRARY_PATH_ORIG": "/mine"}, {"LD_LIBRARY_PATH": "/mine"}),
    ],
)
def test_marks_go_and_the_users_settings_stay(given, kept):
    assert without_marks(given) == kept
