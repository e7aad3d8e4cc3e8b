import stat
from contextlib import closing

import apsw
import pytest

from tests.support.daemon import Daemon, Refused
from tests.support.fake_agent import add_fake_agent


def contents(home):
    return {file: file.read_bytes() for file in home.rglob("*") if file.is_file() and file.name != "lock"}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def expect_refusal(folder, cause):
    before = contents(folder / ".eyrie")
    with Daemon.at(folder) as daemon:
        daemon.send("initialize")
        daemon.drain()
        with pytest.raises(Refused, match=f"storage.failed.*{cause}"):
            daemon.result(1)
    assert contents(folder / ".eyrie") == before


def test_an_apps_folder_keeps_its_files_and_its_mode_and_ours_are_private(tmp_path):
    home = tmp_path / ".eyrie"
    for name in ("uploads/avatars/me.png", f"uploads/{'0' * 20}/me.png", "agent-events/2026/a", "reserve"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("the app's")
    home.chmod(0o755)
    before = contents(home)
    with Daemon.at(tmp_path) as daemon:
        add_fake_agent(daemon)
        session = daemon.session("fake", tmp_path)
        session.turn("say('Hello.')")
        daemon.call("debug.storage")
        daemon.call("session.export", sessionId=session.id, path=str(tmp_path / "export"))
        ours = [
            home / "eyrie.db",
            home / "eyrie.db-wal",
            home / "agent-events" / session.id,
            tmp_path / "export",
        ]
        assert list(map(mode, ours)) == [0o600, 0o600, 0o700, 0o600]

    assert contents(home).items() >= before.items()
    assert mode(home) == 0o755


@pytest.mark.parametrize("name", ["lock", "socket"])
def test_a_folder_where_an_app_has_a_name_that_we_need_is_refused(tmp_path, name):
    (tmp_path / ".eyrie").mkdir()
    (tmp_path / ".eyrie" / name).write_text("4242\n")

    expect_refusal(tmp_path, f"another program's '{name}'")
    assert [(file.name, file.read_text()) for file in (tmp_path / ".eyrie").iterdir()] == [(name, "4242\n")]


def test_a_home_without_its_database_is_refused_until_that_is_back(tmp_path):
    with Daemon.at(tmp_path) as daemon:
        add_fake_agent(daemon)
        session = daemon.session("fake", tmp_path)
        upload = daemon.call("upload.create", sessionId=session.id, data=b"png", mimeType="image/png")
    database = tmp_path / ".eyrie/eyrie.db"
    database.rename(tmp_path / "away")

    expect_refusal(tmp_path, "missing or empty.*EYRIE_HOME")
    database.touch()
    expect_refusal(tmp_path, "missing or empty.*EYRIE_HOME")
    with closing(apsw.Connection(str(database))) as connection:
        connection.execute("VACUUM")
    expect_refusal(tmp_path, "is empty.*EYRIE_HOME")

    (tmp_path / "away").replace(database)
    with Daemon.at(tmp_path) as daemon:
        assert daemon.call("upload.get", sessionId=session.id, uploadId=upload["id"])["data"] == b"png"
