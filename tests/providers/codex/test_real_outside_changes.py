"""The pinned Codex, when its settings or its thread are changed by someone other than the session."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.providers.codex.real import edit_config, of_type
from tests.support.agents import CHECKOUT
from tests.support.daemon import Daemon, Refused, Session, eventually
from tests.support.mock_model import Call, Fail, Say

pytestmark = pytest.mark.real_agent

STUB = {"command": sys.executable, "args": [str(CHECKOUT / "tests/providers/codex/mcp_server.py")]}


def codes(events):
    return [notice["code"] for notice in of_type(events, "notice")]


def test_a_required_server_that_is_not_found_once_does_not_cost_the_thread(daemon, sandbox):
    session = daemon.session("codex", sandbox.work)
    session.turn("Hello.")
    thread_id = session.call("session.get")["providerSessionId"]
    session.call("session.close")
    server = f'[mcp_servers.docs]\nurl = "{sandbox.url}/mcp"\nrequired = true\n'
    edit_config(sandbox, lambda text: text + server)
    failed = session.turn("Again.")
    assert "404" in failed[-1]["error"]["message"]
    edit_config(sandbox, lambda text: text.removesuffix(server))
    assert codes([*failed, *session.turn("Again.")]) == []
    assert session.call("session.get")["providerSessionId"] == thread_id


@pytest.mark.parametrize("is_stopped", [True, False])
def test_the_session_goes_on_with_a_provider_that_was_renamed(daemon, sandbox, is_stopped):
    session = daemon.session("codex", sandbox.work)
    session.turn("Remember the apple.")
    if is_stopped:
        session.call("session.close")

    def rename(text):
        text = text.replace('"mock"', '"other"').replace("providers.mock", "providers.other")
        return f'model = "gpt-5.5"\n{text}query_params = {{ through = "other" }}\n'

    edit_config(sandbox, rename)
    assert session.turn("Which fruit?")[-1].get("error") is None
    assert sandbox.requests()[-1].model == "gpt-5.5"
    assert "through=other" in sandbox.mock_log()
    assert sandbox.requests()[-1].mentions("Remember the apple.")
    thread_id = session.call("session.get")["providerSessionId"]
    session.call("session.close")
    session.turn("Thanks.")
    assert session.call("session.get")["providerSessionId"] == thread_id
    assert not any(code.startswith("context.") for code in codes(session.live))


@pytest.mark.parametrize(
    ("theirs", "name"),
    [
        ('command = "false"\nargs = ["-x"]\nenabled = false', "stub"),
        ('url = "{url}/mcp"\nbearer_token_env_var = "MOCK_API_KEY"', "stub_session"),
        ('command = "false"\ncwd = "/nowhere"\nenabled_tools = ["other"]', "stub_session"),
    ],
)
def test_the_sessions_server_takes_the_place_of_one_with_its_name(daemon, sandbox, theirs, name):
    edit_config(sandbox, lambda text: f"{text}[mcp_servers.stub]\n{theirs.format(url=sandbox.url)}\n")
    servers = [{"name": "stub", **STUB, "env": {"GREETING": "hello"}}]
    session = daemon.session("codex", sandbox.work, sessionConfig={"mode": "full"}, mcpServers=servers)
    turn = session.turn(sandbox.script(Call(f"mcp__{name}__greet"), Say("Done.")))
    assert [call["output"] for call in of_type(turn, "tool.completed")] == ["greet: hello"]
    assert codes(turn) == ["mcp.renamed"] * (name != "stub")


def test_a_turn_taken_in_a_terminal_is_picked_up_and_told_once(daemon, sandbox, each_version):
    session = daemon.session("codex", sandbox.work)
    session.turn(sandbox.script(Fail(400)))
    assert codes(session.turn("Hello.")) == []
    if each_version == "pinned":  # It lets no other process write to a thread that is open.
        session.call("session.close")
    resume = [
        "codex",
        "exec",
        "--skip-git-repo-check",
        "resume",
        session.call("session.get")["providerSessionId"],
    ]
    argv = sandbox.command([*resume, "Remember the pear."])
    subprocess.run(argv, env=sandbox.env, cwd=sandbox.work, stdin=subprocess.DEVNULL, check=True)
    assert codes(session.turn("Which fruit?")) == ["context.diverged"]
    assert sandbox.requests()[-1].mentions("Remember the pear.")
    session.call("session.close")
    assert codes(session.turn("Thanks.")) == []


def test_what_its_terminal_would_warn_of_at_the_start_is_a_notice(daemon, sandbox, each_version):
    folder = sandbox.home / ".codex"
    (folder / "skills/bad").mkdir(parents=True)
    (folder / "skills/bad/SKILL.md").write_text("No front matter.")
    guard = {"hooks": [{"type": "command", "command": "false"}]}
    (folder / "hooks.json").write_text(json.dumps({"hooks": {"PreToolUse": [guard]}}))
    texts = [it["text"] for it in of_type(daemon.session("codex", sandbox.work).turn("Hello."), "notice")]
    assert [sum(name in text for text in texts) for name in ("SKILL.md", "hooks.json")] == [1, 1]


def test_a_home_restored_from_a_backup_is_told_that_codex_knows_more(sandbox):
    backup = sandbox.home / "backup"
    with Daemon.in_sandbox(sandbox) as daemon:
        session = daemon.session("codex", sandbox.work)
        session.turn("Hello.")
    shutil.copytree(sandbox.eyrie_home, backup)
    with Daemon.in_sandbox(sandbox) as daemon:
        assert codes(Session(daemon, session.id).turn("Remember the pear.")) == []
    shutil.rmtree(sandbox.eyrie_home)
    backup.rename(sandbox.eyrie_home)
    with Daemon.in_sandbox(sandbox) as daemon:
        assert codes(Session(daemon, session.id).turn("Which fruit?")) == ["context.diverged"]


def test_a_fork_that_codex_has_compressed_with_its_original_is_imported_and_goes_on(daemon, sandbox):
    original = daemon.session("codex", sandbox.work)
    original.turn("Remember the apple.")
    fork = Session(daemon, original.call("session.fork")["id"])
    original.turn("Remember the plum.")
    fork.turn("Remember the pear.")
    ids = [session.call("session.get")["providerSessionId"] for session in (original, fork)]
    for session in (original, fork):
        session.call("session.delete")
    folder = sandbox.home / ".codex/sessions"
    for path in folder.rglob("*.jsonl"):
        os.utime(path, (1.7e9, 1.7e9))
    edit_config(
        sandbox, lambda text: text.replace("plugins =", "local_thread_store_compression = true, plugins =")
    )
    daemon.session("codex", sandbox.work).call("session.warm")
    daemon.poll(lambda: not any(folder.rglob("*.jsonl")))

    listed = daemon.call("history.list", providerId="codex")["items"]
    assert {it["providerSessionId"] for it in listed} == set(ids)
    imported = Session(
        daemon, daemon.call("history.import", providerId="codex", providerSessionId=ids[1])["id"]
    )
    prompts = [it["text"] for it in of_type(imported.stored(), "message.user")]
    assert prompts == ["Remember the apple.", "Remember the pear."]
    assert codes(imported.turn("Which fruits?")) == ["provider.message"]  # Compression is experimental.
    assert sandbox.requests()[-1].mentions("Remember the apple.")

    damaged = next(folder.rglob(f"*{ids[0]}.jsonl*"))
    damaged.unlink()
    damaged.with_name(damaged.name.removesuffix(".zst") + ".zst").write_bytes(b"\x28\xb5\x2f\xfd torn")
    with pytest.raises(Refused, match="is damaged"):
        daemon.call("history.import", providerId="codex", providerSessionId=ids[0])


def test_a_running_codex_follows_a_new_address_of_its_built_in_provider(daemon, sandbox):
    session = daemon.session("codex", sandbox.work)
    without_mock = (sandbox.home / ".codex/config.toml").read_text().replace('model_provider = "mock"', "")
    for path in ("/first/v1", "/second/v1"):
        edit_config(sandbox, lambda _, path=path: f'openai_base_url = "{sandbox.url}{path}"\n{without_mock}')
        run = session.start("Hello.")
        eventually(lambda path=path: path in sandbox.mock_log())
        session.call("turn.interrupt")  # It would try a WebSocket for seconds, which the mock lacks.
        session.finish(run)
