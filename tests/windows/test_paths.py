"""Paths as Windows spells them. What git would print is given as text, since Wine has no git."""

import stat
from pathlib import Path

import apsw
import pytest

from eyrie_trio import host
from eyrie_trio.board.places import Places, host_path
from eyrie_trio.git import layout
from eyrie_trio.git.diffs import name_in, shown_path
from eyrie_trio.protocol.events import ApprovalRequested
from eyrie_trio.providers.common.tool_calls import short_path
from eyrie_trio.store.tables.worktrees import is_within
from eyrie_trio.worktrees import checkout
from tests.providers.acp.fake import Fake
from tests.support.kit import refused
from tests.support.transcripts import only


@pytest.fixture
def top(tmp_path):
    (folder := tmp_path / "My Repo").mkdir()
    return str(folder)


async def test_every_spelling_of_a_folder_is_one_project(eyrie_kit, top):
    spellings = [top, top.lower(), top.upper().replace("\\", "/") + "/", "\\\\?\\" + top]
    sessions = [await eyrie_kit.client.session.create("scripted", cwd=each) for each in spellings]

    assert {(session["cwd"], session["projectId"]) for session in sessions} == {
        (top, sessions[0]["projectId"])
    }


@pytest.mark.parametrize("text", ["/work", "\\work", "C:work", "work"])
def test_a_path_that_depends_on_the_current_drive_or_folder_is_refused(text):
    with refused("validation.failed", "absolute"):
        host_path("cwd", text)


def test_roots_hold_in_any_letter_case(top, tmp_path):
    dirs = Places(None, [top.upper()], tmp_path / "worktrees")

    assert dirs.check("cwd", top.lower()) == top
    with refused("validation.failed", "outside the roots"):
        dirs.check("cwd", str(tmp_path))


@pytest.mark.parametrize(
    ("path", "is_inside"), [(r"C:\w\t", 1), (r"C:\w\t\sub", 1), (r"C:\w\t2", 0), (r"D:\w\t\sub", 0)]
)
def test_the_store_knows_what_lies_in_a_worktree(path, is_inside):
    assert apsw.Connection("").execute(f"SELECT {is_within('?2')}", (r"C:\w\t", path)).get == is_inside


def test_gits_names_and_paths_become_each_other(top):
    assert shown_path(top, "src/a.py") == rf"{top}\src\a.py"
    assert {name_in(top, each) for each in (r"src\a.py", "src/a.py", rf"{top.lower()}\src\a.py")} == {
        "src/a.py"
    }
    with refused("validation.failed", "must lie in"):
        name_in(top, r"Q:\src\a.py")


def test_a_worktree_is_traced_to_its_repository_through_gits_forward_slashes(top, tmp_path):
    git_dir, worktree = Path(top, ".git/worktrees/w"), tmp_path / "w"
    for folder in (git_dir, worktree):
        folder.mkdir(parents=True)
    (git_dir / "commondir").write_text("../..\n")
    (worktree / ".git").write_text(f"gitdir: {git_dir.as_posix().lower()}\n")
    layout.point_back(str(git_dir), str(worktree))

    assert (git_dir / "gitdir").read_text() == f"{worktree.as_posix()}/.git\n"
    assert layout.repository_of(str(worktree)) == top


async def test_the_checkout_that_holds_a_branch_is_named_as_windows_would():
    class Git:
        async def try_run(self, *args):
            return None

        async def run(self, *args):
            return "worktree C:/src/app\nHEAD 0\nbranch refs/heads/main"

    assert await checkout.checkout_on(Git(), "main") == r"C:\src\app"


def test_a_folder_is_removed_with_its_read_only_files(top):
    (file := Path(top, "objects", "pack")).parent.mkdir()
    file.touch()
    file.chmod(stat.S_IREAD)
    host.remove_tree(top)

    assert not Path(top).exists()


def test_setup_commands_get_the_shell_that_comes_with_git(tmp_path):
    for name in ("cmd/git.exe", "bin/sh.exe"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()

    assert host.posix_shell(str(tmp_path / "cmd")) == str(tmp_path / "bin/sh.exe")


def test_a_title_is_relative_however_the_agent_spells_the_folder():
    paths = ["c:/src/App/a.txt", r"C:\Src\App\a.txt", r"C:\Src\Apple\a.txt"]
    assert [short_path(path, r"C:\Src\App") for path in paths] == ["a.txt", "a.txt", paths[2]]


async def test_a_users_rule_asks_about_a_file_in_any_letter_case(tmp_path):
    (settings := tmp_path / ".config/opencode").mkdir(parents=True)
    (settings / "opencode.json").write_text('{"permission": {"edit": {"*.lock": "ask"}}}')
    fake = await Fake("opencode", "acceptEdits", home=tmp_path).in_turn()
    fake.asks(kind="edit", locations=[{"path": "A.LOCK"}])
    assert len(only(fake.bodies, ApprovalRequested)) == 1
