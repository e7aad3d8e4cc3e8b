"""Every case runs against each real agent, through `eyrie serve`, and ends with a check of the log.

Gemini CLI, OpenCode and Qwen Code take seconds to start, and share one dialect. So a case that would
learn nothing new from an agent names it in a `not_on` mark, with the reason.
"""

import pytest

from tests.providers.conformance.conversation import Conversation
from tests.support.agents import AGENTS, OLDEST_AGENTS
from tests.support.daemon import Daemon
from tests.support.sandbox import Sandbox


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not _is_left_out(item)]


def _is_left_out(item):
    return any(item.callspec.params["agent"] in mark.args for mark in item.iter_markers("not_on"))


@pytest.fixture(scope="module", params=[*AGENTS, "codex-acp", *(f"{name}@oldest" for name in OLDEST_AGENTS)])
def agent(request):
    return request.param


@pytest.fixture(scope="module")
def provider_id(agent):
    return agent.removesuffix("@oldest")


@pytest.fixture
def sandbox(agent, provider_id):
    with Sandbox(oldest=agent != provider_id) as sandbox:
        sandbox.require(provider_id)
        yield sandbox
        print(sandbox.mock_log(), end="")  # Shown only when the test fails.


@pytest.fixture(scope="module")
def lasting_conversation(agent, provider_id):
    with Sandbox(oldest=agent != provider_id) as sandbox:
        sandbox.require(provider_id)
        with Daemon.in_sandbox(sandbox) as daemon:
            yield Conversation.begin(sandbox, daemon, provider_id)


@pytest.fixture
def conversation(lasting_conversation):
    """A module's cases share one agent, since some take seconds to start. Each must leave it usable."""
    yield lasting_conversation
    lasting_conversation.session.call("turn.interrupt")
    lasting_conversation.session.check()
