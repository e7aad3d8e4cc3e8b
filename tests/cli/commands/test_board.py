import json
import os


def test_tasks_are_listed_as_a_tree_and_go_with_their_project(eyrie):
    eyrie("project", "create", "web")
    parent = eyrie("task", "create", "web", "Parent", "--cwd", ".").stdout.strip()
    child = eyrie("task", "create", "web", "Child").stdout.strip()
    eyrie("task", "move", child, "--parent", parent[:6])
    eyrie("task", "update", child, "--status", "done")
    header, first, second = eyrie("task", "list", "--project", "web").stdout.splitlines()
    assert (first[header.index("TITLE") :], second[header.index("TITLE") :]) == ("Parent", "  Child")
    assert "done" in second
    assert f"~{os.sep}work" in eyrie("task", "show", parent).stdout
    eyrie("project", "delete", "web")
    assert eyrie.json("task", "list") == []


def test_a_provider_is_added_with_an_absolute_path_and_removed(eyrie):
    added = eyrie(
        "provider", "add", "--json", "mine", "--env", "KEY=hunter2", "--", "./agent", "--acp"
    ).stdout
    assert json.dumps(str(eyrie.work / "agent")) in added
    assert "hunter2" not in added
    eyrie("provider", "update", "mine", "--env", "PORT=1", "--env", "OLD=1")
    assert eyrie.json("provider", "update", "mine", "--unset-env", "OLD")["config"]["envNames"] == [
        "KEY",
        "PORT",
    ]
    assert "missing" in next(row for row in eyrie("provider", "list").stdout.splitlines() if "mine" in row)
    assert "`eyrie provider remove mine`" in eyrie("provider", "remove", "min", code=3).stderr
    eyrie("provider", "remove", "mine")
    eyrie("provider", "remove", "mine", code=3)
