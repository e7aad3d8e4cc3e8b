"""`eyrie project`, `eyrie task` and `eyrie repo`: the board."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, get_args

import click

from eyrie_trio.cli import options
from eyrie_trio.cli.lookup import list_all
from eyrie_trio.cli.terminal import output
from eyrie_trio.cli.terminal.dialogs import set_trust
from eyrie_trio.cli.terminal.output import short, short_path
from eyrie_trio.client import Client
from eyrie_trio.git.layout import top_above
from eyrie_trio.protocol.shapes import Project, Repo, Task, TaskStatus, Worktree

_INDENT_LEVELS_MAX: Final = 10
_TRUST_HELP: Final = "Whether its repositories' own instructions, hooks and MCP servers count."

_status_option: Final = click.option("--status", type=click.Choice(get_args(TaskStatus)))
_task_fields: Final = options.all_of(
    click.option("--description"),
    _status_option,
    click.option("--priority", type=click.IntRange(0, 4)),
    click.option("--cwd", "working_dir", type=options.DIRECTORY, help="Where its sessions work."),
)


@click.group(cls=options.Group)
def project() -> None:
    """Projects, which hold tasks. Name one by its id or its name."""


@project.command("create")
@click.argument("name")
@click.option("--trust/--no-trust", help=_TRUST_HELP)
async def create_project(eyrie: Client, name: str, trust: bool) -> None:
    """Make a project, and print its id."""
    created = await eyrie.project.create(name, trusted=trust)
    output.report(created, created["id"])


@project.command("list")
@options.archived_option
async def list_projects(eyrie: Client, archived: bool) -> None:
    """List projects."""
    projects = await list_all(eyrie.project.list, include_archived=archived)
    rows = ([short(found["id"]), found["name"], _standing(found)] for found in projects)
    advice = "No projects. `eyrie project create` makes one, and so does `eyrie run`."
    output.report_table(projects, ["id", "name", "status"], rows, if_empty=advice)


def _standing(found: Project) -> str:
    trust = "trusted" if found["trusted"] else "not trusted"
    return f"{trust}, archived" if "archivedAt" in found else trust


@project.command("show")
@options.entity_argument("project")
async def show_project(eyrie: Client, found: Project) -> None:
    """Show a project and its tasks."""
    repos = await list_all(eyrie.repo.list, project_id=found["id"])
    paths = "\n".join(short_path(repo["path"]) for repo in repos)
    output.report_fields(
        found, {"Project": found["id"], "Name": found["name"], "Status": _standing(found), "Repos": paths}
    )
    if not output.wants_json():
        output.say(output.out)
        await _report_tasks(eyrie, project_id=found["id"])


@project.command("update")
@options.entity_argument("project")
@click.option("--name")
@click.option("--trust/--no-trust", default=None, help=_TRUST_HELP)
async def update_project(eyrie: Client, found: Project, name: str | None, trust: bool | None) -> None:
    """Rename a project, or change its trust."""
    updated = await eyrie.project.update(found["id"], name=name)
    if trust is not None:
        updated = await set_trust(eyrie, found["id"], trusted=trust)
    output.report(updated, f"Project {updated['name']} is {_standing(updated)}.")


options.add_lifecycle_commands(project, "project", beneath="all its tasks and sessions")


@click.group(cls=options.Group)
def task() -> None:
    """Tasks, which form a tree and hold sessions."""


@task.command("create")
@options.entity_argument("project")
@click.argument("title")
@options.id_option("task", "--parent", metavar="TASK", help="Make it a subtask of this one.")
@_task_fields
async def create_task(eyrie: Client, found: Project, title: str, **fields: Any) -> None:
    """Make a task, and print its id."""
    created = await eyrie.task.create(found["id"], title, **fields)
    output.report(created, created["id"])


@task.command("list")
@options.id_option("project", "--project", help="Only those in this project.")
@_status_option
@options.archived_option
async def list_tasks(eyrie: Client, archived: bool, **filters: str | None) -> None:
    """List tasks, as a tree."""
    await _report_tasks(eyrie, include_archived=archived, **filters)


async def _report_tasks(eyrie: Client, **filters: Any) -> None:
    tasks = await list_all(eyrie.task.list, **filters)
    names = {it["id"]: it["name"] async for it in eyrie.each(eyrie.project.list, include_archived=True)}
    rows: Iterator[list[output.Cell]] = (
        [
            short(found["id"]),
            output.status("archived" if "archivedAt" in found else found["status"]),
            str(found["priority"]),
            names.get(found["projectId"], ""),
            "  " * min(depth, _INDENT_LEVELS_MAX) + found["title"],
        ]
        for depth, found in _as_tree(sorted(tasks, key=lambda found: names.get(found["projectId"], "")))
    )
    headers = ["id", "status", "priority", "project", "title"]
    output.report_table(tasks, headers, rows, if_empty="No tasks. `eyrie task create` makes one.")


def _as_tree(tasks: list[Task]) -> Iterator[tuple[int, Task]]:
    """Yields each task with its depth, after its parent. A task whose parent is not listed has depth 0."""
    listed = {found["id"] for found in tasks}
    children: defaultdict[str | None, list[Task]] = defaultdict(list)
    for found in reversed(tasks):
        children[found.get("parentId") if found.get("parentId") in listed else None].append(found)
    stack = [(0, found) for found in children[None]]
    while stack:
        depth, found = stack.pop()
        yield depth, found
        stack += [(depth + 1, child) for child in children[found["id"]]]


@task.command("show")
@options.entity_argument("task")
async def show_task(eyrie: Client, found: Task) -> None:
    """Show a task."""
    sessions = await list_all(eyrie.session.list, task_id=found["id"])
    labels = await list_all(eyrie.label.list, project_id=found["projectId"])
    fields: dict[str, output.Cell | None] = {
        "Task": found["id"],
        "Title": found["title"],
        "Status": output.status("archived" if "archivedAt" in found else found["status"]),
        "Priority": str(found["priority"]),
        "Project": (await eyrie.project.get(found["projectId"]))["name"],
        "Parent": short(found.get("parentId", "")),
        "Labels": ", ".join(label["name"] for label in labels if label["id"] in found["labelIds"]),
        "Directories": "\n".join(short_path(folder["path"]) for folder in found["workingDirs"]),
        "Sessions": "\n".join(f"{short(each['id'])}  {each.get('title', '')}" for each in sessions),
        "Description": found.get("description"),
    }
    output.report_fields(found, fields)


@task.command("update")
@options.entity_argument("task")
@click.option("--title")
@_task_fields
async def update_task(eyrie: Client, found: Task, **fields: Any) -> None:
    """Change a task."""
    output.report(await eyrie.task.update(found["id"], **fields), f"Updated task {short(found['id'])}.")


@task.command("move")
@options.entity_argument("task")
@options.id_option("task", "--parent", metavar="TASK", help="Its new parent. By default, none.")
@options.id_option("task", "--before", metavar="TASK", help="Its next sibling. By default, it goes last.")
async def move_task(eyrie: Client, found: Task, parent_id: str | None, before_id: str | None) -> None:
    """Move a task within its project's tree."""
    moved = await eyrie.task.move(found["id"], parent_id=parent_id, before_task_id=before_id)
    output.report(moved, f"Moved task {short(found['id'])}.")


options.add_lifecycle_commands(task, "task", beneath="its subtasks and sessions")


@click.group(cls=options.Group)
def repo() -> None:
    """What each worktree of a repository needs: files, set-up and teardown."""


@repo.command("list")
async def list_repos(eyrie: Client) -> None:
    """List repositories, with their settings."""
    repos = await list_all(eyrie.repo.list)
    rows = ([short(each["id"]), *_settings(each).values()] for each in repos)
    advice = "No repositories. `eyrie repo update` adds this one, and so does `eyrie worktree create`."
    output.report_table(repos, ["id", "path", "copy", "setup", "teardown"], rows, if_empty=advice)


@repo.command()
@click.argument("folder", type=options.DIRECTORY, default=".")
@click.option("--copy", metavar="PATTERN", multiple=True, help="Ignored files to copy, as .env. Repeatable.")
@click.option("--setup", metavar="COMMAND", help="Runs in each new worktree.")
@click.option("--teardown", metavar="COMMAND", help="Runs in a worktree before it is removed.")
async def update(
    eyrie: Client, folder: str, copy: tuple[str, ...], setup: str | None, teardown: str | None
) -> None:
    """Change the settings of a repository, by default this one. An empty value clears one."""
    patterns = list(filter(None, copy)) if copy else None
    found = await repo_holding(eyrie, folder)
    updated = await eyrie.repo.update(found["id"], copy=patterns, setup=setup, teardown=teardown)
    output.report_fields(updated, _settings(updated))


def _settings(found: Repo) -> dict[str, str]:
    return {
        "Repository": short_path(found["path"]),
        "Copy": " ".join(found.get("copy", ())),
        "Set-up": found.get("setup", ""),
        "Teardown": found.get("teardown", ""),
    }


async def repo_holding(eyrie: Client, folder: str) -> Repo:
    return await known_repo(eyrie, folder) or await eyrie.repo.create(folder)


async def known_repo(eyrie: Client, folder: str) -> Repo | None:
    """Finds the repository that holds the folder. For a task's worktree, it is the worktree's source."""
    if inside := worktree_holding(await list_all(eyrie.worktree.list), folder):
        return await eyrie.repo.get(inside["repoId"])
    top = top_above(folder) or folder
    return next((each for each in await list_all(eyrie.repo.list) if each["path"] == top), None)


def worktree_holding(worktrees: list[Worktree], folder: str) -> Worktree | None:
    return next((each for each in worktrees if Path(folder).is_relative_to(each["path"])), None)
