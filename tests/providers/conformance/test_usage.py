"""The ledger equals what the model served."""

import pytest

from tests.providers.codex.steps import WAIT_FOR_AGENTS, spawn
from tests.providers.conformance.conversation import Conversation
from tests.support.daemon import Daemon
from tests.support.mock_model import CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS, Call, Run, Say, Wait

pytestmark = pytest.mark.real_agent


def tokens_in(total):
    return [total["usage"][name] for name in ("inputTokens", "cachedTokens", "outputTokens")]


def served(requests):
    return [requests * count for count in (INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS)]


@pytest.mark.not_on(
    *("gemini", "opencode", "qwen", "codex-acp", "opencode@oldest"),
    reason="These report only part of what a sub-agent or an unfinished turn uses.",
)
def test_the_ledger_has_sub_agents_and_the_turn_of_a_killed_daemon(sandbox, provider_id):
    child = sandbox.script(Say("Found."))
    delegate = {
        "claude-code": [Call("Agent", {"description": "Look", "prompt": child, "run_in_background": False})],
        "codex": [spawn(child), WAIT_FOR_AGENTS],
    }
    with Daemon.in_sandbox(sandbox) as daemon:
        conversation = Conversation.begin(sandbox, daemon, provider_id)
        ending = conversation.turn(*delegate[provider_id], Say("Done.")).ending
        finished, model = len(sandbox.requests()), sandbox.requests()[0].model
        assert (tokens_in(ending), ending["model"]) == (served(finished), model)

        run = conversation.start(Run("touch made"), Wait(sandbox.home / "never"))
        conversation.answer(run, "allow")
        daemon.poll(lambda: len(sandbox.requests()) == finished + 2)
        daemon.poll(
            lambda: daemon.call("run.get", runId=run["id"]).get("usage", {}).get("outputTokens", 0) > 1
        )
        daemon.kill()
    with Daemon.in_sandbox(sandbox) as daemon:
        [total] = daemon.call("usage.list", groupBy=["provider", "model"])["items"]
    assert (total["provider"], total["model"], total["runs"]) == (provider_id, model, 2)
    assert tokens_in(total) == served(finished + 1)
