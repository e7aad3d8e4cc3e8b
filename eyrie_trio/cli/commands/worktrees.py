"""`eyrie worktree`: making, inspecting, merging and removing the worktrees of tasks."""

import os
import shlex
import time
from functools import partial
from typing import Final

import click

from eyrie_trio import host
from eyrie_trio.cli import options
from eyrie_trio.cli.commands.board import known_repo, repo_holding, worktree_holding
from eyrie_trio.cli.errors import Exit
from eyrie_trio.cli.lookup import current_directory, list_all, pick
from eyrie_trio.cli.terminal import changes, output
from eyrie_trio.cli.terminal.output import counted, short, short_path
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.protocol.shapes import CommandResult, Task, Worktree, WorktreeStatus

_POLL_SECONDS: Final = 0.2
_IGNORED_NAMED_MAX: Final = 20


async def _find(eyrie: Client, name: str | None) -> Worktree:
    """Finds a worktree by its branch, path or id. Where branches share a name, this repository's wins."""
    worktrees = await list_all(eyrie.worktree.list)
    if name is None:
        if inside := worktree_holding(worktrees, current_directory()):
            return inside
        raise EyrieError("worktree.notFound", "This is no task's worktree. `eyrie worktree list` names them.")
    named = [each for each in worktrees if each["branch"] == name]
    if len(named) > 1:
        here = await known_repo(eyrie, current_directory())
        named = [each for each in named if here and each["repoId"] == here["id"]] or named
    if not named and (os.path.isabs(path := os.path.expanduser(name)) or os.path.isdir(path)):
        named = [each for each in worktrees if each["path"] == host.real_path(path)]
    if len(named) > 1:
        ids = ", ".join(short(each["id"]) for each in named)
        raise EyrieError("validation.failed", f"Several worktrees are on {name}. Give an id: {ids}.")
    return named[0] if named else pick("worktree", name, worktrees)


_worktree_argument: Final = click.argument(
    "found", metavar="[WORKTREE]", required=False, **options.looked_up(_find, "worktree")
)


@click.group(cls=options.Group)
def worktree() -> None:
    """Git worktrees, so that tasks do not disturb each other.

    Name one by its branch, id or path, or leave that out inside it.
    """


@worktree.command("create")
@options.entity_argument("task")
@click.option(
    "--repo", "folder", type=options.DIRECTORY, default=".", help="The repository. By default, this one."
)
@click.option("--branch", help="The worktree's branch.")
@click.option("--base", metavar="REF", help="Where a new branch starts.")
@click.option("--restore", is_flag=True, help="Put back the work saved from the task's last worktree.")
@click.option("--wait", is_flag=True, help="Wait for the repository's set-up, as a turn does anyway.")
async def create(
    eyrie: Client, found: Task, folder: str, branch: str | None, base: str | None, restore: bool, wait: bool
) -> Exit:
    """Make a worktree for a task, and print its path."""
    source = await repo_holding(eyrie, folder)
    await eyrie.project.add_repo(found["projectId"], source["id"])
    with output.working("Checking out"):
        made = await eyrie.worktree.create(
            found["id"], source["id"], branch=branch, base_ref=base, restore=restore or None
        )
    made = await _once_set_up(eyrie, made) if wait else made
    output.report(made, made["path"])
    outcome = _tell_of_setup(made)
    which = ["--cwd", made["path"]] if len((await eyrie.task.get(found["id"]))["workingDirs"]) > 1 else []
    run = output.run_hint("--task", short(found["id"]), *which)
    output.hint(f"On branch {made['branch']}. Work in it with: {run}")
    return outcome


@worktree.command("list")
@options.id_option("task", "--task", help="Only those of this task.")
async def list_worktrees(eyrie: Client, task_id: str | None) -> None:
    """List worktrees."""
    worktrees = await list_all(eyrie.worktree.list, task_id=task_id)
    rows = ([short(w["id"]), short(w["taskId"]), w["branch"], short_path(w["path"])] for w in worktrees)
    advice = "No worktrees. `eyrie worktree create` makes one."
    output.report_table(worktrees, ["id", "task", "branch", "path"], rows, if_empty=advice)


@worktree.command()
@_worktree_argument
async def setup(eyrie: Client, found: Worktree) -> Exit:
    """Run a worktree's set-up again, or wait for one that is running."""
    found = await _once_set_up(
        eyrie, found if _is_running(found) else await eyrie.worktree.setup(found["id"])
    )
    result = found.get("setup")
    none = "The repository has no set-up command. `eyrie repo update --help` says how to give it one."
    output.report(found, f"Set-up {result['status']}." if result else none)
    return _tell_of_setup(found)


@worktree.command()
@_worktree_argument
async def status(eyrie: Client, found: Worktree) -> None:
    """Show how a worktree differs from its base."""
    now = await eyrie.worktree.status(found["id"])
    fields: dict[str, output.Cell | None] = {
        "Branch": now.get("branch", "none: HEAD is detached"),
        "Base": f"{now['baseRef']} ({now['ahead']:,} ahead, {now['behind']:,} behind)",
        "Upstream": f"{now['upstream']} ({now['unpushed']:,} to push)" if "upstream" in now else None,
        "Uncommitted": counted(now["uncommitted"], "file"),
        "Set-up": output.status(found["setup"]["status"]) if "setup" in found else None,
        "Path": short_path(found["path"]),
    }
    output.report_fields(now, fields)
    if now["files"] and not output.wants_json():
        output.say(output.out)
        for file in now["files"]:
            file["path"] = os.path.relpath(file["path"], found["path"])
        changes.print_changes(now["files"])
    if now.get("truncated"):
        output.hint("There are more files than can be listed.")
    _tell_of_merge(found, now)
    if not _is_running(found):
        _tell_of_setup(found)


@worktree.command()
@_worktree_argument
@click.option("--path", metavar="PATH", help="Only this file or folder.")
async def diff(eyrie: Client, found: Worktree, path: str | None) -> Exit:
    """Show what a worktree has changed, committed or not."""
    diffs = await eyrie.worktree.diff(found["id"], path=path and _path_in(found, path))
    return changes.print_diffs(diffs, if_empty="Nothing has changed.")


@worktree.command()
@_worktree_argument
@click.option("-m", "--message", required=True)
@click.option("--path", "paths", metavar="PATH", multiple=True, help="Only this file or folder. Repeatable.")
async def commit(eyrie: Client, found: Worktree, message: str, paths: tuple[str, ...]) -> None:
    """Commit a worktree's work, new files too."""
    chosen = [_path_in(found, path) for path in paths] or None
    done = await eyrie.worktree.commit(found["id"], message, paths=chosen)
    output.report(done, f"Committed {short(done['commit'])}.")


@worktree.command()
@_worktree_argument
@click.option("--abort", is_flag=True, help="Take back a sync that has stopped at a conflict.")
async def sync(eyrie: Client, found: Worktree, abort: bool) -> Exit:
    """Merge a worktree's base into it. A conflict leaves its markers in the files."""
    now = await eyrie.worktree.sync(found["id"], abort=abort or None)
    state = "conflicts with" if now.get("merging") else "is up to date with"
    output.report(now, "Took the merge back." if abort else f"{found['branch']} {state} {now['baseRef']}.")
    _tell_of_merge(found, now)
    return Exit.CONFLICT if now.get("merging") else Exit.OK


def _tell_of_merge(found: Worktree, now: WorktreeStatus) -> None:
    for path in now.get("conflicts", ()):
        output.hint(f"Conflict: {os.path.relpath(path, found['path'])}")
    if now.get("merging"):
        output.hint(f"Once it is resolved: eyrie worktree commit {short(found['id'])} -m Merge")
        output.hint(f"To go back: eyrie worktree sync {short(found['id'])} --abort")


@worktree.command()
@_worktree_argument
@click.option("--remote", metavar="NAME", help="By default, the one that git would choose.")
async def push(eyrie: Client, found: Worktree, remote: str | None) -> None:
    """Push a worktree's branch. It never forces, and never asks for a password."""
    with output.working("Pushing"):
        done = await eyrie.worktree.push(found["id"], remote=remote)
    output.report(done, f"Pushed {done['branch']} to {done['remote']}, at {short(done['commit'])}.")


@worktree.command()
@_worktree_argument
@click.option("--into", metavar="BRANCH", help="By default, its base.")
@click.option("--squash", is_flag=True, help="As one commit.")
@click.option("-m", "--message", help="The message of the merge.")
async def merge(eyrie: Client, found: Worktree, into: str | None, squash: bool, message: str | None) -> None:
    """Merge a worktree's commits, whole or not at all."""
    done = await eyrie.worktree.merge(found["id"], into=into, squash=squash, message=message)
    target = into or "its base"
    output.report(done, f"Merged {found['branch']} into {target}, which is at {short(done['commit'])}.")
    if left := (await eyrie.worktree.status(found["id"]))["uncommitted"]:
        output.hint(f"Not merged: uncommitted work in {counted(left, 'file')}.")
    else:
        output.hint(f"Remove the worktree with: eyrie worktree remove {short(found['id'])}")


@worktree.command()
@options.ids_argument("worktree")
@click.option("--delete-branch", is_flag=True, help="Delete the branch too. It must be merged or pushed.")
async def remove(eyrie: Client, prefixes: tuple[str, ...], delete_branch: bool) -> Exit:
    """Remove worktrees. Uncommitted work is saved in git."""
    return await options.for_each(eyrie, prefixes, _find, partial(_remove, delete_branch=delete_branch))


async def _remove(eyrie: Client, found: Worktree, *, delete_branch: bool) -> tuple[object, str]:
    source = await eyrie.repo.get(found["repoId"])
    removed = await eyrie.worktree.remove(found["id"], delete_branch=delete_branch or None)
    _tell_if_failed("Teardown", removed.get("teardown"))
    fate = "is deleted" if "deletedBranch" in removed else "stays"
    lines = [f"Removed {short_path(found['path'])}. Branch {found['branch']} {fate}."]
    if ignored := removed.get("ignored"):
        names = [os.path.relpath(path, found["path"]) for path in ignored[:_IGNORED_NAMED_MAX]]
        more = ["…"] * (len(ignored) > len(names))
        lines.append(f"Ignored files went with it: {', '.join(names + more)}")
    if "savedRef" in removed:
        again = f"eyrie worktree create {short(found['taskId'])} --repo {shlex.quote(source['path'])}"
        lines.append(f"Uncommitted work is in {removed['savedRef']}. Get it back with: {again} --restore")
    return removed, "\n".join(lines)


def _path_in(found: Worktree, path: str) -> str:
    """Resolves a relative path from the current directory if that is in the worktree, else from its top."""
    path = os.path.expanduser(path)
    return os.path.abspath(path) if worktree_holding([found], current_directory()) else path


def _is_running(found: Worktree) -> bool:
    return "setup" in found and found["setup"]["status"] == "running"


async def _once_set_up(eyrie: Client, found: Worktree) -> Worktree:
    with output.working("Setting up"):
        while _is_running(found):
            time.sleep(_POLL_SECONDS)  # noqa: ASYNC251 (there is no event loop to block)
            found = await eyrie.worktree.get(found["id"])
    return found


def _tell_of_setup(found: Worktree) -> Exit:
    for warning in found.get("warnings", ()):
        output.hint(warning)
    again = f"eyrie worktree setup {short(found['id'])}"
    if _is_running(found):
        output.hint(f"The worktree's set-up is running, and turns wait for it. To wait for it too: {again}")
    elif _tell_if_failed("Set-up", found.get("setup")):
        output.hint(f"Run it again with: {again}")
        return Exit.FAILED
    return Exit.OK


def _tell_if_failed(what: str, result: CommandResult | None) -> bool:
    if result is None or result["status"] != "failed":
        return False
    code = f" with exit code {result['exitCode']}" if "exitCode" in result else ""
    output.hint(f"{result.get('output', '').rstrip()}\n{what} failed{code}.".lstrip())
    return True
