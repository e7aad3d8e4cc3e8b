"""Whole lists, and entities by the start of their id."""

import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Final, TypeVar

import click

from eyrie_trio.cli.errors import concerning
from eyrie_trio.cli.options import Exit, client_command, current_directory, for_each, ids_argument
from eyrie_trio.cli.terminal import output
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.client.client import is_absent_preset
from eyrie_trio.protocol.limits import LIST_ITEMS_MAX
from eyrie_trio.protocol.shapes import Listing, Project, Session, Task

_Entity = TypeVar("_Entity", bound=Mapping[str, Any])
Lister = Callable[..., Awaitable[Listing[_Entity]]]

_TABLE_ROWS_DEFAULT: Final = 50
_MATCHES_NAMED_MAX: Final = 5
_RUN_NUMBER_DIGITS_MAX: Final = 3  # More digits than this are the start of an id.

Find = Callable[[Client, Any], Awaitable[Mapping[str, Any]]]


async def list_all(lister: Lister[_Entity], **filters: Any) -> list[_Entity]:
    items, _has_more = await _list(lister, None, filters)
    return items


async def list_some(lister: Lister[_Entity], limit: int | None, **filters: Any) -> list[_Entity]:
    """As many as `--limit` asks for. A person is told if there are more."""
    if limit is None and not output.wants_json():
        limit = _TABLE_ROWS_DEFAULT
    items, has_more = await _list(lister, limit, filters)
    if has_more:
        output.hint(f"The newest {limit}; --limit shows more.")
    return items


async def _list(
    lister: Lister[_Entity], limit: int | None, filters: Mapping[str, Any]
) -> tuple[list[_Entity], bool]:
    items: list[_Entity] = []
    cursor = None
    while True:
        wanted = LIST_ITEMS_MAX if limit is None else min(limit - len(items), LIST_ITEMS_MAX)
        page = await lister(**filters, limit=wanted, cursor=cursor)
        items += page["items"]
        cursor = page.get("nextCursor")
        if cursor is None or len(items) == limit:
            return items, cursor is not None


def pick(
    noun: str, prefix: str, items: Sequence[_Entity], *, key: str = "id", listed_by: str = ""
) -> _Entity:
    """The one item whose id or name is `prefix`, or else the one whose id starts with it."""
    exact = [item for item in items if prefix in (item[key], item.get("name"))]
    matches = exact or [item for item in items if prefix and item[key].startswith(prefix)]
    if not matches:
        advice = f"`eyrie {listed_by or noun + ' list'}` shows them."
        raise EyrieError(f"{noun}.notFound", f"No {noun} matches {prefix!r}. {advice}")
    if len(matches) > 1:
        named = ", ".join(item[key] for item in matches[:_MATCHES_NAMED_MAX])
        rest = ", …" if len(matches) > _MATCHES_NAMED_MAX else ""
        problem = f"{prefix!r} matches {len(matches)} {noun}s: {named}{rest}."
        raise EyrieError("validation.failed", f"{problem} Give more of the id.")
    return matches[0]


async def find_session(eyrie: Client, prefix: str | None) -> Session:
    """With no `prefix`, this directory's latest."""
    if prefix is None:
        return await latest_session(eyrie, current_directory())
    return note_session(
        pick("session", prefix, await list_all(eyrie.session.list, id_prefix=prefix, include_archived=True))
    )


async def find_archived_session(eyrie: Client, prefix: str | None) -> Session:
    if prefix is not None:
        return await find_session(eyrie, prefix)
    here = await list_all(eyrie.session.list, cwd=current_directory(), include_archived=True)
    if archived := [session for session in here if "archivedAt" in session]:
        return max(archived, key=lambda session: session["revision"])
    advice = "`eyrie session list --archived` shows all."
    raise EyrieError("session.notFound", f"This directory has no archived session. {advice}")


async def latest_session(
    eyrie: Client, cwd: str, provider_id: str | None = None, advice: str = ""
) -> Session:
    """One with no turn counts only if no other has any: editors leave such sessions behind."""
    sessions = await list_all(eyrie.session.list, cwd=cwd)
    sessions = [session for session in sessions if provider_id in (None, session["providerId"])]
    if not sessions:
        advice = advice or "`eyrie session list` shows those of other directories."
        raise EyrieError("session.notFound", f"There is no session in {cwd}. {advice}")
    return note_session(next((session for session in sessions if "lastRunId" in session), sessions[0]))


def note_session(session: Session) -> Session:
    concerning(
        session=output.short(session["id"]),
        task=output.short(session["taskId"]),
        project=output.short(session["projectId"]),
        provider=session["providerId"],
    )
    return session


def looks_like_id(word: str) -> bool:
    """For a command whose first argument is a session or, if that is left out, the next."""
    return set(word) <= set("0123456789abcdef")


async def find_provider_id(eyrie: Client, prefix: str) -> str:
    known = await list_all(eyrie.provider.list)
    providers = [{"id": each["id"]} for each in known if each["id"] == prefix or not is_absent_preset(each)]
    provider_id = pick("provider", prefix, providers)["id"]
    concerning(provider=provider_id)
    return provider_id


async def find_project(eyrie: Client, prefix: str) -> Project:
    return pick("project", prefix, await list_all(eyrie.project.list, include_archived=True))


async def find_task(eyrie: Client, prefix: str) -> Task:
    task = pick("task", prefix, await list_all(eyrie.task.list, id_prefix=prefix, include_archived=True))
    concerning(task=output.short(task["id"]))
    return task


async def optional_id(
    find: Callable[[Client, str], Awaitable[Session | Project | Task]], eyrie: Client, prefix: str | None
) -> str | None:
    """The full id for an option that may not have been given."""
    return None if prefix is None else (await find(eyrie, prefix))["id"]


async def find_run_id(eyrie: Client, session: Session, name: str) -> str:
    """A run of the session, by its number from 1 or the start of its id."""
    runs = await list_all(eyrie.run.list, session_id=session["id"])
    numbered = {str(number): run for number, run in enumerate(runs, 1)}
    is_number = name.isdecimal() and len(name) <= _RUN_NUMBER_DIGITS_MAX
    if name not in numbered and (is_number or not any(name and run["id"].startswith(name) for run in runs)):
        raise EyrieError(
            "run.notFound", f"The session has {output.counted(len(runs), 'run')}, and none is {name!r}."
        )
    return (numbered.get(name) or pick("run", name, runs))["id"]


# `archive`, `restore` and `delete`, which are alike for sessions, tasks and projects.


def add_lifecycle_commands(
    group: click.Group, noun: str, find: Find, *, beneath: str, find_archived: Find | None = None
) -> None:
    """With `find_archived`, the ids may be left out: both functions then get None."""
    argument = ids_argument(noun, required=find_archived is None)

    async def apply(eyrie: Client, verb: str, entity: Mapping[str, Any]) -> tuple[object, str]:
        result = await eyrie.call(f"{noun}.{verb}", {f"{noun}Id": entity["id"]})
        return result, f"{verb.capitalize()}d {noun} {_describe(entity)}."

    @group.command(help=f"Stop a {noun}'s agents, and hide it from lists.")
    @argument
    @client_command
    async def archive(eyrie: Client, prefixes: Sequence[str]) -> Exit:
        async def archive_one(prefix: str | None) -> tuple[object, str]:
            return await apply(eyrie, "archive", await find(eyrie, prefix))

        return await for_each(prefixes or [None], archive_one)

    @group.command(help=f"Bring back an archived {noun}.")
    @argument
    @client_command
    async def restore(eyrie: Client, prefixes: Sequence[str]) -> Exit:
        async def restore_one(prefix: str | None) -> tuple[object, str]:
            return await apply(eyrie, "restore", await (find_archived or find)(eyrie, prefix))

        return await for_each(prefixes or [None], restore_one)

    @group.command(help=f"Delete a {noun} and {beneath}, for good.")
    @argument
    @click.option("-y", "--yes", is_flag=True, help="Do not ask first. With no terminal it never does.")
    @client_command
    async def delete(eyrie: Client, prefixes: Sequence[str], yes: bool) -> Exit:
        asks_first = not yes and sys.stdin.isatty()
        if not (prefixes or asks_first):  # A script's list of ids may have come out empty.
            raise click.UsageError(f"Name the {noun}: one that is left out is deleted only after asking.")

        async def delete_one(prefix: str | None) -> tuple[object, str]:
            entity = await find(eyrie, prefix)
            if asks_first:
                question = f"Delete {noun} {_describe(entity)} and {beneath}, for good?"
                click.confirm(question, abort=True, err=True)
            return await apply(eyrie, "delete", entity)

        return await for_each(prefixes or [None], delete_one)


def _describe(entity: Mapping[str, Any]) -> str:
    name = entity.get("title") or entity.get("name")
    return output.short(entity["id"]) + (f" ({output.visible(name)})" if name else "")
