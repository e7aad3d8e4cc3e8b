import pytest

from tests.support.doc_examples import code_blocks


@pytest.mark.parametrize(
    ("heading", "expected"),
    [
        ("Run a turn", "Hello again!"),
        ("Scripts", "run.completed"),
        ("Projects, tasks and worktrees", "refs/eyrie/saved/"),
        ("History", "notes.md"),
    ],
)
def test_the_example_runs(eyrie, heading, expected):
    script = "".join(code_blocks("docs/cli.md", "sh", under=heading))
    eyrie.env |= {
        f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    eyrie.run(["sh", "-c", "git init -q && git commit -q --allow-empty -m Start"])
    assert expected in eyrie.run(["sh", "-ec", script]).stdout
