"""One turn with the newest Copilot, Kimi, Pi and Grok, each started by its name alone.

They have no pins, so these tests exist only with EYRIE_TEST_AGENTS=latest, after `install-agents --latest`.
"""

import json
import os

import pytest

from tests.support.agents import DUMMY_KEY, INSTALLED
from tests.support.daemon import Daemon
from tests.support.mock_model import Call, Say

__test__ = os.environ.get("EYRIE_TEST_AGENTS") == "latest"
pytestmark = pytest.mark.real_agent

SMOKE_BIN = INSTALLED / "smoke/node_modules/.bin"
SHELL_TOOLS = {"copilot": "bash", "kimi": "Bash", "pi": "bash", "grok": "run_terminal_command"}


def point_at_mock(sandbox):
    url = f"{sandbox.url}/v1"
    sandbox.env |= {
        "PATH": os.pathsep.join([str(SMOKE_BIN), sandbox.env["PATH"]]),
        "COPILOT_OFFLINE": "true",
        "COPILOT_PROVIDER_TYPE": "openai",
        "COPILOT_PROVIDER_BASE_URL": url,
        "COPILOT_PROVIDER_API_KEY": DUMMY_KEY,
        "COPILOT_MODEL": "mock",
        "XAI_API_KEY": DUMMY_KEY,
    }
    pi = {"baseUrl": url, "api": "openai-completions", "apiKey": DUMMY_KEY, "models": [{"id": "mock"}]}
    files = {
        ".pi/agent/models.json": json.dumps({"providers": {"mock": pi}}),
        ".pi/agent/settings.json": json.dumps({"defaultProvider": "mock", "defaultModel": "mock"}),
        ".kimi-code/config.toml": f"""
            default_model = "mock"
            providers.mock = {{ type = "openai", base_url = "{url}", api_key = "{DUMMY_KEY}" }}
            models.mock = {{ provider = "mock", model = "mock", max_context_size = 100000 }}
        """,
        ".grok/config.toml": f"""
            models.default = "mock"
            model.mock = {{ model = "mock", base_url = "{url}", api_key = "{DUMMY_KEY}" }}
        """,
    }
    for name, text in files.items():
        (sandbox.home / name).parent.mkdir(parents=True, exist_ok=True)
        (sandbox.home / name).write_text(text)


@pytest.mark.parametrize("agent", SHELL_TOOLS)
def test_it_runs_a_command_and_either_asks_or_is_said_not_to(sandbox, agent):
    point_at_mock(sandbox)
    command = Call(SHELL_TOOLS[agent], {"command": "echo apple > a.txt", "description": "Write a file"})
    with Daemon.in_sandbox(sandbox) as daemon:
        providers = daemon.call("provider.list")["items"]
        assert next(it["path"] for it in providers if it["id"] == agent).startswith(str(SMOKE_BIN))
        session = daemon.session(agent, cwd=sandbox.work)
        run = session.start(sandbox.script(command, Say("Done.")))
        if agent == "pi":
            assert "never asks" in session.wait_for("notice", code="mode.unverified")["text"]
        else:
            approval = session.wait_for("approval.requested")
            assert not (sandbox.work / "a.txt").exists()
            session.call("approval.respond", approvalId=approval["approvalId"], decision="allow")
        events = session.finish(run)
        session.check()

    assert events[-1]["status"] == "completed"
    assert [it["text"] for it in events if it["type"] == "message.completed"][-1] == "Done."
    assert (sandbox.work / "a.txt").read_text() == "apple\n"
