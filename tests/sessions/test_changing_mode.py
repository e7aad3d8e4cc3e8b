"""When a change of mode during a turn is answered."""

import pytest
import trio

from eyrie_trio.sessions.live.session import CONFIGURE_SECONDS
from eyrie_trio.testing import Wait
from eyrie_trio.testing.agent import ScriptedAgent
from tests.support.kit import rig_of


@pytest.mark.parametrize(("delay", "mode"), [(2, "ask"), (60, "full")])
async def test_the_reply_waits_a_little_for_the_agent_to_have_the_mode(eyrie_kit, monkeypatch, delay, mode):
    async def configure(agent, options):
        await trio.sleep(delay)
        agent.settings = options
        return True

    session = await eyrie_kit.session(session_config={"mode": "full"})
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Wait()))
    await trio.sleep(0.1)
    monkeypatch.setattr(ScriptedAgent, "configure", configure)

    began = trio.current_time()
    await eyrie_kit.client.session.update(session["id"], session_config={"mode": "ask"})

    assert rig_of(eyrie_kit).provider.agents[-1].settings.mode == mode
    assert trio.current_time() - began == pytest.approx(min(delay, CONFIGURE_SECONDS), abs=0.1)
