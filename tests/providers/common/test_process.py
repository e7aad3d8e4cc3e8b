"""Real processes that will not start, answer or stop. The daemon runs here, so its deadlines can be short."""

import sys
from contextlib import asynccontextmanager, suppress
from functools import partial
from unittest import mock

import pytest
import trio

from eyrie_trio.protocol import EyrieError
from eyrie_trio.providers.claude.translator import DELTA_MARK
from eyrie_trio.providers.common import process
from eyrie_trio.providers.common.pacing import Pacer
from eyrie_trio.providers.contract import Launch, Program
from eyrie_trio.providers.registry import DIALECTS
from eyrie_trio.sessions.live import provider_task
from eyrie_trio.store.tables.agents import ProcessRoster
from eyrie_trio.testing import open_kit
from eyrie_trio.testing.agent import PROVIDER_ID, ScriptedProvider
from tests.support.fake_agent import ARGS, processes_in
from tests.support.invariants import check_log
from tests.support.kit import first, rig_of
from tests.support.system import IS_WINDOWS


@pytest.fixture
def fake_session(tmp_path, monkeypatch):
    """Opens a kit whose one provider is the fake agent, and a session of it."""
    for module, name in [
        (process, "EXIT_SECONDS"),
        (process, "TERMINATE_SECONDS"),
        (provider_task, "INTERRUPT_SECONDS"),
    ]:
        monkeypatch.setattr(module, name, 0.2)
    monkeypatch.setenv("HOME", str(tmp_path))

    @asynccontextmanager
    async def open_it(start="", executable=sys.executable):
        program = Program("Fake", executable, ARGS, {"FAKE_AGENT_START": start})
        dialect = DIALECTS["claude-code"]._replace(builtins={PROVIDER_ID: program})

        class FakeProvider(ScriptedProvider):
            def __init__(self, *arguments):
                super().__init__(*arguments)
                self.dialect = dialect

        monkeypatch.setattr("eyrie_trio.testing.kit.ScriptedProvider", FakeProvider)
        async with open_kit(tmp_path) as kit:
            session = await kit.session()
            yield kit, session
            check_log(await kit.events(session))
            assert processes_in(kit.cwd) == []
            assert ProcessRoster(rig_of(kit).db).remembered() == []

    return open_it


async def error_of(kit, session, script="say('Hello.')"):
    run = await kit.client.turn.start(session["id"], script)
    error = (await first(kit, session, "run.completed", runId=run["id"]))["error"]
    return error["code"], error["message"]


async def test_an_agent_that_never_answers_the_handshake_meets_a_deadline(fake_session, monkeypatch):
    monkeypatch.setattr(process, "HANDSHAKE_SECONDS", 0.5)
    async with fake_session(start="start_command(); hang()") as (kit, session):
        code, message = await error_of(kit, session)

    assert code == "provider.failed"
    assert "did not finish its handshake within 0.5 s" in message


async def test_an_agent_that_ignores_an_interrupt_and_sigterm_is_killed_with_its_commands(fake_session):
    script = """
signal.signal(signal.SIGTERM, signal.SIG_IGN)
start_command(), start_command(start_new_session=True), start_command(env={})
say('Stuck.'), hang()"""
    async with fake_session() as (kit, session):
        await kit.client.turn.start(session["id"], script)
        await first(kit, session, "message.completed")
        assert len(processes_in(kit.cwd)) == 4
        await kit.client.turn.interrupt(session["id"])

        assert (await kit.events(session))[-1]["status"] == "interrupted"


async def test_a_crash_names_the_exit_code_and_the_end_of_stderr_though_a_command_holds_the_pipes(
    fake_session,
):
    script = "start_command(); print('x' * 9000, '\\x1b[31mOut of cheese', file=sys.stderr); os._exit(7)"
    async with fake_session() as (kit, session):
        code, message = await error_of(kit, session, script)

    assert code == "provider.crashed"
    assert "exit code 7" in message
    assert "x Out of cheese" in message
    assert IS_WINDOWS or message.endswith("x Out of cheese")
    assert len(message) < 3000


async def test_a_turn_whose_launcher_dies_has_failed_though_the_agent_behind_it_gives_up(fake_session):
    script = """
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
if os.fork():
    os._exit(9)
signal.sigwait([signal.SIGTERM])
wire.send("result", subtype="success", is_error=False, terminal_reason="aborted_streaming")
os._exit(0)"""
    async with fake_session() as (kit, session):
        assert (await error_of(kit, session, script))[0] == "provider.crashed"


async def test_an_agent_that_closes_its_stdout_and_lives_on_is_stopped(fake_session):
    async with fake_session() as (kit, session):
        assert (await error_of(kit, session, "os.close(1); hang()"))[0] == "provider.crashed"


async def test_an_agent_that_stops_reading_is_stopped_before_its_input_piles_up(fake_session, monkeypatch):
    monkeypatch.setattr(process, "AGENT_INPUT_BYTES_MAX", 100_000)
    async with fake_session() as (kit, session):
        await kit.client.turn.start(session["id"], "say('Deaf.'); os.kill(os.getpid(), signal.SIGSTOP)")
        await first(kit, session, "message.completed")
        with suppress(EyrieError):  # Once the turn has ended.
            while True:
                await kit.client.turn.steer(session["id"], "#" * 200_000)
                await trio.sleep(0.05)

        assert "stopped reading its input" in (await kit.events(session))[-1]["error"]["message"]


async def test_a_missing_directory_is_not_taken_for_a_missing_program(fake_session):
    async with fake_session(executable="eyrie-test-agent") as (kit, session):
        assert (await error_of(kit, session))[0] == "provider.unavailable"
        kit.cwd.rmdir()
        assert (await error_of(kit, session))[0] == "workingDir.missing"


async def test_last_lines_are_read_however_long_the_session_takes_over_those_before(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "LAST_READ_SECONDS", 0.2)
    script = "print('{}', flush=True); input(); print('{\"last\": 1}')"
    roster, raws = mock.Mock(), []
    forgotten = trio.Event()
    roster.forget.side_effect = lambda _tag: forgotten.set()

    async def emit_slowly(lines):
        is_first = not raws
        raws.extend(raw.strip() for line in lines for raw in line.raws)
        if is_first and raws:
            agent.send({})
            await forgotten.wait()
            await trio.sleep(2 * process.LAST_READ_SECONDS)

    agent = process.AgentProcess(
        Launch("fake", Program("Fake", sys.executable), str(tmp_path), roster), emit_slowly, DELTA_MARK
    )
    with pytest.raises(EyrieError, match="exit code 0"):
        async with agent.running(["-Sc", script], lambda _message: []):
            await trio.sleep_forever()

    assert raws == [b"{}", b'{"last": 1}']


async def test_held_text_is_passed_on_when_asked_for_and_only_once(tmp_path):
    script = "for n in range(3): print('{\"content_block_delta\":%d}' % n, flush=True); input()"
    said, pacer = [], Pacer(lambda _session_id: 3600)

    async def emit(lines):
        said.extend(int(raw.rstrip()[-2:-1]) for line in lines for raw in line.raws)

    launch = Launch("fake", Program("Fake", sys.executable), str(tmp_path), mock.Mock())
    agent = process.AgentProcess(launch._replace(pace=partial(pacer.after_read, "one")), emit, DELTA_MARK)
    async with agent.running(["-Sc", script], lambda _message: []):
        for count in (1, 2):
            while len(said) < count:
                await trio.sleep(0.01)
                await agent.pass_on_held_text()
            agent.send({})

    assert said == [0, 1, 2]
