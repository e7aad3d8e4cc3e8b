"""A worktree on disk: making it and removing it. The user's checkout is only read.

`register` and `unregister` are quick, and are all that two worktrees of a repository cannot do at once.
"""

import os
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import trio

from eyrie_trio import host
from eyrie_trio.git import layout, status
from eyrie_trio.git.command import CONFIGURED_HOOKS_SINCE, Git, failure
from eyrie_trio.git.diffs import shown_path, some_of
from eyrie_trio.processes import run
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import COPY_BYTES_MAX, GIT_SECONDS_MAX
from eyrie_trio.protocol.shapes import Repo
from eyrie_trio.store.tables.worktrees import WorktreeRow
from eyrie_trio.worktrees import repair


async def register(row: WorktreeRow) -> None:
    git = Git(row.repo_path)
    if holder := await checkout_on(git, row.branch):
        advice = "Choose another branch, or switch away from it there"
        advice = advice if os.path.isdir(holder) else "That folder is gone: run `git worktree prune`"
        raise failure(f"{row.branch} is already checked out at {holder}. {advice}.")
    Path(row.path).parent.mkdir(0o700, exist_ok=True)
    await git.run("worktree", "add", "--quiet", "--no-checkout", "--", row.path, row.branch)


async def checkout_on(git: Git, branch: str) -> str | None:
    """The checkout that is on this branch."""
    ref = f"refs/heads/{branch}"
    if await git.try_run("symbolic-ref", "HEAD") == ref and (
        top := await git.try_run("rev-parse", "--show-toplevel")
    ):
        return os.path.normpath(top)  # Git's list misplaces a checkout whose `.git` is elsewhere.
    for entry in (await git.run("worktree", "list", "--porcelain")).split("\n\n"):
        if f"branch {ref}" in entry.split("\n"):
            return os.path.normpath(entry.partition("\nHEAD ")[0].removeprefix("worktree "))
    return None


async def branch_of(row: WorktreeRow) -> str | None:
    """Returns the worktree's branch. Git is run only with reftable, or once the folder has been deleted."""
    if branch := layout.branch_of(row.path):
        return branch
    with suppress(EyrieError):
        if git_dir := layout.git_dir_of(row.path) or await repair.git_dir_left_behind(row):
            ref = await Git(git_dir, {"GIT_DIR": git_dir}).read("symbolic-ref", "HEAD")
            return ref.decode(errors="replace").removesuffix("\n").removeprefix("refs/heads/")
    return None


async def check_out(row: WorktreeRow, environment: run.Environment, *, runs_hooks: bool) -> None:
    """Writes the files, in the client's environment: a filter such as LFS may be only on that `PATH`."""
    # Git-crypt needs its keys for the checkout. Through a link, `git-crypt lock` would delete the user's.
    if os.path.isdir(keys := Path(await Git(row.repo_path).git_dir(), "git-crypt")):
        await trio.to_thread.run_sync(shutil.copytree, keys, Path(repair.require_git_dir(row), "git-crypt"))
    git = Git.only_in(row.path)._replace(runs_hooks=runs_hooks, inherited=environment)
    await git.run("reset", "--hard", "--quiet", "--no-recurse-submodules")


async def add_extras(row: WorktreeRow, repo: Repo) -> list[str]:
    """Adds the submodules and the ignored files that the repo asks for. Warns of those that are missing."""
    warnings = [
        f"The submodule {shown_path(row.path, folder)} is empty: the repository's own checkout does not have "
        f"its commit. Run `git -C {shlex.quote(row.path)} submodule update --init --recursive`."
        for folder in await _fill_submodules(row.path, row.repo_path)
    ]
    return warnings + await copy_ignored(row, repo.get("copy", ()))


async def _fill_submodules(top: str, source_top: str) -> list[str]:
    """Clones from the user's checkout, never from an address in `.gitmodules`. Returns those left empty."""
    if not os.path.exists(os.path.join(top, ".gitmodules")):
        return []
    empty = []
    for commit, name in await status.nested_repositories(Git(top)):
        folder, source = os.path.join(top, name), os.path.join(source_top, name)
        is_folder = os.path.isdir(folder) and host.real_path(folder) == os.path.normpath(folder)
        if not is_folder or os.listdir(folder):
            continue  # A sparse checkout leaves it out, or it has been filled.
        try:
            await _clone(source, folder, commit)
        except EyrieError:
            await trio.to_thread.run_sync(host.remove_tree, folder, True)
            os.makedirs(folder, exist_ok=True)
            empty.append(folder)
        else:
            await Git(top).try_run("--literal-pathspecs", "submodule", "absorbgitdirs", "--", name)
            empty += await _fill_submodules(folder, source)
    return empty


async def _clone(source: str, folder: str, commit: str) -> None:
    source_git, git = Git(os.sep, {"GIT_DIR": os.path.join(source, ".git")}), Git.only_in(folder)
    await source_git.run("cat-file", "-e", commit)
    await Git(os.sep).run("clone", "--quiet", "--no-checkout", "--origin=checkout", "--", source, folder)
    await git.run("update-ref", "refs/remotes/checkout/pinned", commit)  # Marks the commit as fetched.
    await git.run("checkout", "--quiet", "--force", "--detach", commit)
    if url := await source_git.try_run("config", "remote.origin.url"):
        await git.run("remote", "add", "--", "origin", url)


async def run_checkout_hooks(row: WorktreeRow, environment: run.Environment) -> None:
    """Runs the post-checkout hooks as `git worktree add` would: those in git's settings, then the script."""
    git = Git(row.path, runs_hooks=True, inherited=environment)
    head = await git.run("rev-parse", "HEAD")
    argv, env = await git.command_line()
    commands = []
    if await git.version() >= CONFIGURED_HOOKS_SINCE:
        no_files = ("-c", f"core.hooksPath={os.devnull}")
        commands.append([*argv, *no_files, "hook", "run", "--ignore-missing", "post-checkout", "--"])
    if os.access(hook := os.path.join(await _hooks_folder(row.repo_path), "post-checkout"), os.X_OK):
        commands.append([hook])
    for words in commands:
        command = shlex.join([*words, "0" * len(head), head, "1"])
        result = await run.run_command(command, row.path, env, GIT_SECONDS_MAX)
        if result["status"] == "failed":
            raise failure(f"The repository's post-checkout hook failed. {result.get('output', '')}".strip())


async def missing_hooks(row: WorktreeRow) -> list[str]:
    """Returns a warning if the hooks lie in an untracked folder that the worktree lacks, as husky's do."""
    theirs, own = await _hooks_folder(row.repo_path), await _hooks_folder(row.path)
    if os.path.isdir(own) or not os.path.isdir(theirs):
        return []
    return [f"Commits here run no hooks until {own} exists. Give the repo a set-up that installs them."]


async def _hooks_folder(top: str) -> str:
    return os.path.join(top, await Git(top, runs_hooks=True).run("rev-parse", "--git-path", "hooks"))


async def ignored(row: WorktreeRow) -> list[str]:
    """Returns the ignored files. A folder that holds nothing else stands for its files."""
    if not os.path.isdir(row.path):
        return []
    entries, _warnings = await status.read_status(Git.only_in(row.path), "--ignored", "-unormal")
    return [shown_path(row.path, entry.name) for entry in entries if entry.kind == "!"]


async def delete_files(row: WorktreeRow) -> Git:
    """Deletes the folder or raises `OSError`. Returns a git in the repository, which may have moved."""
    git_dir = layout.git_dir_of(row.path)
    if os.path.lexists(row.path):
        await trio.to_thread.run_sync(host.remove_tree, row.path, abandon_on_cancel=True)
    if git_dir and os.path.isdir(git_dir):
        common_dir = os.path.dirname(os.path.dirname(git_dir))
        return Git(common_dir, {"GIT_DIR": common_dir})
    return Git(row.repo_path)


async def unregister(git: Git, row: WorktreeRow) -> None:
    # Not `prune`, which would forget the user's worktrees on an unplugged disk too. The repo may be gone.
    await git.try_run("worktree", "remove", "--force", "--force", "--", row.path)


async def copy_ignored(row: WorktreeRow, patterns: Sequence[str]) -> list[str]:
    """Copies ignored files, such as `.env`, from the user's checkout, and overwrites nothing.

    Returns warnings about what was asked for and not copied.
    """
    rules = [f"--exclude={pattern}" for pattern in patterns]
    lists = (os.path.join(top, ".worktreeinclude") for top in (row.repo_path, row.path))
    if included := next(filter(os.path.isfile, lists), None):
        rules.append(f"--exclude-from={included}")
    git = Git(row.repo_path)
    if not rules or await git.try_run("rev-parse", "--is-inside-work-tree") != "true":
        return []
    wanted = await git.names("ls-files", "-z", "--others", "--ignored", *rules)
    not_ignored = set(await status.untracked(git)).intersection(wanted)
    names = [name for name in wanted if name not in not_ignored]
    copied, left_out = await trio.to_thread.run_sync(_copy, row.repo_path, row.path, names)
    # The worktree may ignore less, since its `.gitignore` may be older than the one in the user's checkout.
    for name in copied.intersection(await status.untracked(Git.only_in(row.path))):
        Path(row.path, name).unlink(missing_ok=True)
        not_ignored.add(name)
    if not_ignored:
        left_out["git does not ignore them in the worktree, so they would be committed"] = sorted(not_ignored)
    return [f"Not copied, since {reason}: {some_of(names)}." for reason, names in left_out.items()]


def _copy(source_top: str, top: str, names: list[str]) -> tuple[set[str], dict[str, list[str]]]:
    """Returns the files that were copied, and those that were left out, grouped by the reason."""
    copied: set[str] = set()
    left_out: dict[str, list[str]] = {}
    room = COPY_BYTES_MAX
    for name in names:
        trio.from_thread.check_cancelled()
        source, target = Path(source_top, name), Path(top, name)
        if os.path.lexists(target):
            continue
        try:
            if name.endswith("/"):
                reason = "they are repositories of their own"
            elif target.parent.resolve() != target.parent:
                reason = "their folder is a link in the worktree"
            elif (size := source.lstat().st_size) > room:
                reason = f"the copies would pass {COPY_BYTES_MAX:,} bytes"
            else:
                room -= size
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, target, follow_symlinks=False)
                copied.add(name)
                continue
        except OSError as error:
            reason = f"of an error ({error.strerror})"
        left_out.setdefault(reason, []).append(name)
    return copied, left_out
