import base64
import json
import re
import sys
from contextlib import closing
from datetime import datetime

from eyrie_trio.store.db.database import open_database
from tests.cli.shell import EYRIE, PATIENCE_SECONDS
from tests.support.daemon import Daemon


def test_call_takes_and_prints_bytes_as_base64(eyrie):
    session_id, data = eyrie.new_session(), base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
    params = json.dumps({"sessionId": session_id, "data": data, "mimeType": "image/png"})
    upload = json.loads(eyrie("call", "upload.create", "-", stdin=params).stdout)
    assert upload["size"] == 8
    params = json.dumps({"sessionId": session_id, "uploadId": upload["id"]})
    assert json.loads(eyrie("call", "upload.get", params).stdout)["data"] == data
    assert "method.notFound" in eyrie("call", "no.such", code=3).stderr


def test_stop_ends_the_daemon_and_those_who_watch_it(eyrie):
    assert eyrie("stop").stdout == "No daemon is running.\n"
    assert not eyrie.home.exists()
    session_id = eyrie.new_session()
    eyrie("session", "start-turn", session_id, "slow")
    with eyrie.start("tail", session_id) as tail:
        tail.stdout.readline()
        assert eyrie.json("stop")["stopped"]
        assert tail.wait(PATIENCE_SECONDS) == 0
        assert "Interrupted." in tail.stdout.read()
    assert eyrie.json("stop") == {"stopped": False}


def test_a_daemon_that_cannot_start_says_why_once(eyrie):
    eyrie.home.mkdir()
    (eyrie.home / "config.toml").write_text("not toml")
    assert eyrie("storage", code=2).stderr.count("config.toml") == 1


def imported_by(eyrie, *arguments):
    imports = eyrie.run([sys.executable, "-v", *EYRIE[1:], *arguments]).stderr
    return set(re.findall("^import '(.+?)'", imports, re.MULTILINE))


def test_a_list_imports_neither_other_commands_nor_the_events(eyrie):
    modules = imported_by(eyrie, "session", "list")
    assert "eyrie_trio.cli.commands.sessions" in modules
    assert not modules & {"eyrie_trio.cli.commands.run", "eyrie_trio.protocol.events", "rich"}


def test_serve_imports_nothing_of_the_commands(eyrie):
    modules = imported_by(eyrie, "serve")
    assert "eyrie_trio.server" in modules
    assert not modules & {"click", "rich", "eyrie_trio.client"}


def test_schema_is_json(eyrie):
    assert "$schema" in json.loads(eyrie("schema").stdout)


def test_a_tail_that_is_cut_short_of_what_it_waits_for_fails(eyrie):
    session_id = eyrie.new_session()
    eyrie("run", "-s", session_id, "hello")
    with eyrie.start("tail", session_id, "--take", "1000", "--json") as tail:
        tail.stdout.readline()
        eyrie("stop")
        _events, problem = tail.communicate(timeout=PATIENCE_SECONDS)
    assert tail.returncode == 1
    assert "The daemon was stopped" in json.loads(problem)["error"]["message"]


def test_a_sidecar_refuses_commands_and_is_not_stopped_by_them(eyrie):
    with Daemon([*EYRIE, "serve"], eyrie.env) as sidecar:
        pid = sidecar.call("initialize")["pid"]
        for command in ("storage", "stop"):
            error = json.loads(eyrie(command, "--json", code=4).stderr)["error"]
            assert (error["code"], error["data"]) == ("home.busy", {"pid": pid})
        assert sidecar.call("initialize")["pid"] == pid


def test_a_command_keeps_its_directory_in_a_home_longer_than_a_socket_address(eyrie):
    eyrie.env["EYRIE_HOME"] = str(eyrie.home / ("long " * 40))
    first, second = (eyrie.json("session", "create", "-p", "demo") for _ in range(2))
    assert first["cwd"] == second["cwd"] == str(eyrie.work)


def test_a_command_in_a_pipe_imports_no_renderer(eyrie):
    modules = imported_by(eyrie, "run", "-p", "demo", "hi")
    assert "eyrie_trio.cli.terminal.screen" in modules
    assert not modules & {"markdown_it", "pygments", "eyrie_trio.server.daemon"}


def test_usage_is_shown_by_day_and_priced(eyrie):
    eyrie.home.mkdir()
    (eyrie.home / "config.toml").write_text("prices.big = { input = 2, output = 10 }")
    with closing(open_database(str(eyrie.home / "eyrie.db"))) as db, db.transaction():
        for day, model in [(1, "big"), (2, "big"), (2, "odd")]:
            noon = datetime(2026, 3, day, 12).timestamp() * 1000
            row = (bytes([day]), f"2026-03-0{day}", model, noon)
            db.execute(
                "INSERT INTO usage_ledger VALUES (?, ?, ?, 'gone', 'codex', ?, 5000, 100, 0, NULL)", row
            )
    shown = eyrie("usage", "--since", "0001-01-01", "--until", "9999-12-31")
    assert shown.stdout.splitlines()[-1].split() == ["total", "2", "15,000", "-", "300", "$0.0220"]
    assert "No cost is counted for odd" in shown.stderr
    assert "gone (deleted)  codex" in eyrie("usage", "--by", "project", "--by", "provider").stdout
    for flag, day in [("--until", "2026-03-01"), ("--since", "2026-03-02")]:
        assert [total["day"] for total in eyrie.json("usage", flag, day)] == [day]
