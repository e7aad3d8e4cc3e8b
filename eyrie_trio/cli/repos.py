"""`eyrie repo`: what each worktree of a repository needs."""

from pathlib import Path

import click

from eyrie_trio.cli import output
from eyrie_trio.cli.command import DIRECTORY, client_command
from eyrie_trio.cli.lookup import list_all
from eyrie_trio.cli.output import short, short_path
from eyrie_trio.client import Client
from eyrie_trio.git.layout import top_above
from eyrie_trio.protocol.shapes import Repo, Worktree


@click.group()
def repo() -> None:
    """What each worktree of a repository needs: files, set-up and teardown."""


@repo.command("list")
@client_command
async def list_repos(eyrie: Client) -> None:
    """List repositories, with their settings."""
    repos = await list_all(eyrie.repo.list)
    rows = ([short(each["id"]), *_settings(each).values()] for each in repos)
    advice = "No repositories. `eyrie repo update` adds this one, and so does `eyrie worktree create`."
    output.report_table(repos, ["id", "path", "copy", "setup", "teardown"], rows, if_empty=advice)


@repo.command()
@click.argument("folder", type=DIRECTORY, default=".")
@click.option("--copy", metavar="PATTERN", multiple=True, help="Ignored files to copy, as .env. Repeatable.")
@click.option("--setup", metavar="COMMAND", help="Runs in each new worktree.")
@click.option("--teardown", metavar="COMMAND", help="Runs in a worktree before it is removed.")
@client_command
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
    """In a task's worktree, the repository that it was made from."""
    if inside := worktree_holding(await list_all(eyrie.worktree.list), folder):
        return await eyrie.repo.get(inside["repoId"])
    top = top_above(folder) or folder
    return next((each for each in await list_all(eyrie.repo.list) if each["path"] == top), None)


def worktree_holding(worktrees: list[Worktree], folder: str) -> Worktree | None:
    return next((each for each in worktrees if Path(folder).is_relative_to(each["path"])), None)
