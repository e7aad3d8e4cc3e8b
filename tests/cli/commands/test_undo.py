import pytest

from eyrie_trio.protocol.limits import CHANGED_FILES_MAX
from eyrie_trio.providers.demo.program import NOTE_NAME
from tests.cli.shell import EYRIE
from tests.support.board import git, new_repository
from tests.support.doc_examples import code_blocks
from tests.support.mock_model import Run, Say
from tests.undo.support import files_of


def test_the_manuals_example_shows_a_turns_changes_and_takes_them_back(eyrie):
    eyrie.run(["git", "init", "-q"])

    done = eyrie.run(["sh", "-ec", "".join(code_blocks("docs/undo.md", "sh"))])

    assert "Changed 1 file (+" in done.stderr
    assert f"+++ b/{NOTE_NAME}\n" in done.stdout
    assert "Would put back 1 file and the conversation." in done.stdout
    assert not (eyrie.work / NOTE_NAME).exists()
    assert "no turn" in eyrie("undo", code=3).stderr
    assert "Put back 1 file." in eyrie("undo", done.stderr.split()[-1]).stdout
    assert (eyrie.work / NOTE_NAME).exists()


def test_an_undo_that_would_cost_the_users_edit_is_refused_and_names_the_file(eyrie):
    eyrie.run(["git", "init", "-q"])
    eyrie("run", "--provider", "demo", "--mode", "full", "write")
    (eyrie.work / NOTE_NAME).write_text("Mine now.\n")

    assert NOTE_NAME in eyrie("undo", code=4).stderr
    (eyrie.work / "below").mkdir()
    assert '"kind": "add"' in eyrie.run(["sh", "-c", "cd below && eyrie diff 1 --json"]).stdout
    assert eyrie.json("undo", "--keep-files")["files"] == []
    assert (eyrie.work / NOTE_NAME).read_text() == "Mine now.\n"


@pytest.mark.real_agent
def test_in_a_pipe_a_diff_is_a_patch_and_a_refused_command_is_not_the_last_turn(with_claude, sandbox):
    eyrie, work, copy = with_claude, new_repository(sandbox.work / "work"), sandbox.work / "copy"
    eyrie.work = work
    git(work, "clone", ".", str(copy))

    def turn(command, *flags):
        eyrie("run", *flags, "--mode", "full", sandbox.script(Run(command), Say("Done.")))

    turn(r"printf 'a\r\n\033\tb' > 'é x'; rm kept.txt; : > empty; chmod +x edited.txt; ln -s empty link")
    turn(r"echo more >> edited.txt; printf '\0' > image; printf '\351' > latin", "--continue")
    eyrie("run", "--continue", "/vim")

    whole = eyrie.run(sandbox.command(["sh", "-c", '"$@" > ../patch', "sh", *EYRIE, "diff", "--all"]), code=1)
    git(copy, "apply", "../patch")
    assert [line.split(":")[0] for line in whole.stderr.splitlines()] == ["! image", "! latin"]
    assert files_of(copy) == {
        name: file for name, file in files_of(work).items() if name not in ("image", "latin")
    }
    assert eyrie("diff", "1").stderr == ""
    assert eyrie("diff", "--stat").stdout.splitlines() == [
        "M  edited.txt  +1 -0",
        "A  image  binary or large",
        "A  latin  +1 -0",
    ]
    undone = eyrie("undo")
    assert "Put back 3 files" in undone.stdout
    assert "counts as the command's" in undone.stderr

    turn("echo x > ignored.log", "--continue")
    assert "ignored.log: changed, but there is no earlier copy" in eyrie("diff", code=1).stderr
    assert "ignored.log: not undone" in eyrie("undo").stderr


@pytest.mark.real_agent
def test_only_a_turn_with_more_files_than_can_be_listed_is_called_cut(with_claude, sandbox):
    eyrie, most = with_claude, CHANGED_FILES_MAX
    eyrie.work = new_repository(sandbox.work / "work")

    def turn(command, *flags):
        return eyrie("run", *flags, "--mode", "full", sandbox.script(Run(command), Say("Done."))).stderr

    assert f"Changed {most:,} files" in turn(f"seq {most} | xargs touch")
    assert eyrie("diff").stdout.count("diff --git") == most
    assert "A diff stops at" not in eyrie("diff", "--all").stderr
    assert f"Changed over {most:,} files" in turn(f"seq {most} | xargs rm; touch new", "--continue")
    assert "A diff stops at" in eyrie("diff", code=1).stderr
    assert eyrie.json("undo")["truncated"]
    assert (len([*eyrie.work.glob("[0-9]*")]), (eyrie.work / "new").exists()) == (most, False)
