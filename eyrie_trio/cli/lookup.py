"""Finds what the user names by the start of its id, and reads lists."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Final, TypeVar

import click

from eyrie_trio import host
from eyrie_trio.cli.errors import set_hint_ids
from eyrie_trio.cli.terminal import output
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.client.client import is_absent_preset
from eyrie_trio.client.iterators import ListItems
from eyrie_trio.git.layout import project_folders
from eyrie_trio.protocol.limits import LIST_ITEMS_MAX
from eyrie_trio.protocol.shapes import Listing, Project, Session, Task

_Entity = TypeVar("_Entity", bound=Mapping[str, Any])
_Found = TypeVar("_Found")
Lister = Callable[..., Awaitable[Listing[_Entity]]]
Find = Callable[[Client, Any], Awaitable[_Found]]

_TABLE_ROWS_DEFAULT: Final = 50
_MATCHES_NAMED_MAX: Final = 5
_RUN_NUMBER_DIGITS_MAX: Final = 3  # More digits than this are the start of an id.


async def list_all(lister: Lister[_Entity], **filters: Any) -> list[_Entity]:
    return [item async for item in ListItems[_Entity](lister, **filters)]


async def list_some(lister: Lister[_Entity], limit: int | None, **filters: Any) -> list[_Entity]:
    """Returns as many items as `--limit` asks for, and tells a person if there are more."""
    if limit is None and not output.wants_json():
        limit = _TABLE_ROWS_DEFAULT
    page_size = min(limit + 1, LIST_ITEMS_MAX) if limit else LIST_ITEMS_MAX
    items: list[_Entity] = []
    async for item in ListItems[_Entity](lister, limit=page_size, **filters):
        if len(items) == limit:
            output.hint(f"The newest {limit}; --limit shows more.")
            break
        items.append(item)
    return items


def pick(
    noun: str, prefix: str, items: Sequence[_Entity], *, key: str = "id", listed_by: str = ""
) -> _Entity:
    """Returns the one item whose id or name is `prefix`, or else the one whose id starts with it."""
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


def current_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise click.UsageError("The current directory no longer exists.") from None


async def find_session(eyrie: Client, prefix: str | None) -> Session:
    """Finds a session by the start of its id. With no `prefix`, it is this directory's latest."""
    if prefix is None:
        return await latest_session(eyrie, current_directory())
    return note_session(
        pick("session", prefix, await list_all(eyrie.session.list, id_prefix=prefix, include_archived=True))
    )


async def find_session_to_remove(eyrie: Client, prefix: str | None) -> Session:
    """Finds a session as `find_session` does, but never defaults to one in a parent folder."""
    session = await find_session(eyrie, prefix)
    if prefix is None and not _works_in(session, current_directory()):
        advice = f"To mean that one, give its id: {output.short(session['id'])}"
        raise EyrieError("session.notFound", f"There is no session in this directory itself. {advice}")
    return session


def _works_in(session: Session, folder: str) -> bool:
    return host.real_path(session["cwd"]) == host.real_path(folder)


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
    """Finds a directory's latest session. It prefers those with a turn, since editors leave empty ones.

    As with git, the directory may be further down in the session's checkout.
    """
    for folder in [*map(str, project_folders(cwd))] or [cwd]:
        sessions = await list_all(eyrie.session.list, cwd=folder)
        if sessions := [session for session in sessions if provider_id in (None, session["providerId"])]:
            latest = next((each for each in sessions if "lastRunId" in each), sessions[0])
            if not _works_in(latest, cwd):
                output.hint(f"The latest session works in {output.short_path(latest['cwd'])}.")
            return note_session(latest)
    advice = advice or "`eyrie session list` shows the sessions of other directories."
    raise EyrieError("session.notFound", f"There is no session in {cwd}. {advice}")


def note_session(session: Session) -> Session:
    set_hint_ids(
        session=output.short(session["id"]),
        task=output.short(session["taskId"]),
        project=output.short(session["projectId"]),
        provider=session["providerId"],
    )
    return session


def looks_like_id(word: str) -> bool:
    """Whether a first argument can be an id. If not, the optional SESSION was left out."""
    return set(word) <= set("0123456789abcdef")


async def find_provider_id(eyrie: Client, prefix: str) -> str:
    known = await list_all(eyrie.provider.list)
    providers = [{"id": each["id"]} for each in known if each["id"] == prefix or not is_absent_preset(each)]
    provider_id = pick("provider", prefix, providers)["id"]
    set_hint_ids(provider=provider_id)
    return provider_id


async def find_project(eyrie: Client, prefix: str) -> Project:
    return pick("project", prefix, await list_all(eyrie.project.list, include_archived=True))


async def find_task(eyrie: Client, prefix: str) -> Task:
    task = pick("task", prefix, await list_all(eyrie.task.list, id_prefix=prefix, include_archived=True))
    set_hint_ids(task=output.short(task["id"]))
    return task


FINDERS: Final[dict[str, Find[Any]]] = {"session": find_session, "task": find_task, "project": find_project}


async def find_id(eyrie: Client, prefix: str | None, *, noun: str) -> str | None:
    """Returns the whole id that an option names, or None if the option was not given."""
    if noun == "provider":
        return await find_provider_id(eyrie, prefix) if prefix else None
    return None if prefix is None else (await FINDERS[noun](eyrie, prefix))["id"]


async def find_run_id(eyrie: Client, session: Session, name: str) -> str:
    """Returns the id of the session's run that has this number, counted from 1, or whose id starts so."""
    runs = await list_all(eyrie.run.list, session_id=session["id"])
    numbered = {str(number): run for number, run in enumerate(runs, 1)}
    is_number = name.isdecimal() and len(name) <= _RUN_NUMBER_DIGITS_MAX
    if name not in numbered and (is_number or not any(name and run["id"].startswith(name) for run in runs)):
        raise EyrieError(
            "run.notFound", f"The session has {output.counted(len(runs), 'run')}, and none is {name!r}."
        )
    return (numbered.get(name) or pick("run", name, runs))["id"]
