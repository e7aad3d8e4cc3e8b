from eyrie_trio.providers.demo.program import NOTE_NAME
from tests.support.doc_examples import code_blocks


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
