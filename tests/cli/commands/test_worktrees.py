import re
import shlex

import pytest


@pytest.fixture
def task(eyrie):
    """In a repository, and with a directory already, so that a hint has to choose."""
    eyrie.env |= {
        f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    start = (
        "git init -qb main && echo .env > .gitignore && echo KEY > .env && git add . && git commit -qm Start"
    )
    eyrie.run(["sh", "-c", start])
    eyrie.home.mkdir(mode=0o700, exist_ok=True)
    (eyrie.home / "config.toml").write_text('default_provider = "demo"')
    eyrie("project", "create", "web")
    return eyrie("task", "create", "web", "Notes", "--cwd", ".").stdout.strip()


def paste(eyrie, text, start):
    return eyrie(*shlex.split(re.search(f"eyrie ({start}[^`\n]*)", text)[1]))


def test_a_conflict_is_synced_resolved_pushed_and_its_branch_deleted(eyrie, task):
    folder = eyrie.work / eyrie("worktree", "create", task, "--branch", "notes").stdout.strip()
    for place in (folder, eyrie.work):
        eyrie.run(["sh", "-c", f"cd '{place}' && pwd > notes.md && git add notes.md && git commit -qm Notes"])
    paste(eyrie, eyrie("worktree", "sync", "notes", code=4).stderr, "worktree sync")
    stopped = eyrie("worktree", "sync", "notes", code=4).stderr
    assert "Conflict: notes.md" in eyrie("worktree", "status", "notes").stderr
    (folder / "notes.md").write_text("both\n")
    paste(eyrie, stopped, "worktree commit")
    assert (
        "neither merged nor pushed" in eyrie("worktree", "remove", "notes", "--delete-branch", code=4).stderr
    )
    eyrie.run(["sh", "-c", "git init -q --bare .git/remote && git remote add origin $PWD/.git/remote"])
    assert "Pushed notes to origin" in eyrie("worktree", "push", "notes").stdout
    assert "notes is deleted" in eyrie("worktree", "remove", "notes", "--delete-branch").stdout


def test_a_worktree_goes_from_setup_to_merge_by_its_branch_and_its_hints(eyrie, task):
    eyrie("repo", "update", "--copy", ".env", "--setup", "cat .env; test -e notes.md", "--teardown", "exit 2")
    made = eyrie("worktree", "create", task, "--branch", "my/notes", "--wait", code=1)
    folder = eyrie.work / made.stdout.strip()
    assert "KEY\nSet-up failed with exit code 1." in made.stderr
    paste(eyrie, made.stderr, "run")
    assert eyrie.json("session", "list")[0]["cwd"] == str(folder)
    (folder / "notes.md").write_text("one\n")
    assert "completed" in paste(eyrie, made.stderr, "worktree setup").stdout

    removed = eyrie("worktree", "remove", "my/notes")
    assert ("went with it: .env" in removed.stdout, "Teardown failed" in removed.stderr) == (True, True)
    assert "setup" not in eyrie.json("repo", "update", "--setup", "")
    paste(eyrie, removed.stdout, "worktree create")
    assert "A  notes.md  +1 -0" in eyrie("worktree", "status", "my/notes").stdout
    assert "+one" in eyrie("worktree", "diff", str(folder), "--path", "notes.md").stdout
    assert "Commit it first" in eyrie("worktree", "merge", "my/notes", code=4).stderr
    eyrie("worktree", "commit", "-m", "Notes", code=3)
    eyrie.run(["sh", "-c", f"cd '{folder}' && eyrie worktree commit -m Notes --path notes.md"])
    merged = eyrie("worktree", "merge", "my/notes", "--squash")
    assert (eyrie.work / "notes.md").read_text() == "one\n"
    paste(eyrie, merged.stderr, "worktree remove")
    assert eyrie.json("worktree", "list") == []
