"""`eyrie call`, `storage`, `usage`, `backup` and `raw`: what the daemon holds."""

import base64
import json
import sys
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, get_args

import click

from eyrie_trio.cli.lookup import find_run_id, list_all
from eyrie_trio.cli.options import Command, UserPath, id_option, session_argument
from eyrie_trio.cli.terminal import output
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.protocol.errors import invalid
from eyrie_trio.protocol.methods import METHODS
from eyrie_trio.protocol.shapes import Session, UsageGroup, UsageTotal


def _read_params(context: click.Context, _parameter: click.Parameter, text: str) -> dict[str, Any]:
    if context.resilient_parsing:  # The shell is completing a word.
        return {}
    try:
        params = json.loads(sys.stdin.buffer.read() if text == "-" else text)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"It is not JSON: {error}") from None
    if not isinstance(params, dict):
        raise click.BadParameter('It must be an object, such as {"limit": 5}.')
    return params


@click.command(cls=Command)
@click.argument("method", shell_complete=lambda _c, _p, typed: [m for m in METHODS if m.startswith(typed)])
@click.argument("params", metavar="[JSON]", default="{}", callback=_read_params)
async def call(eyrie: Client, method: str, params: dict[str, Any]) -> None:
    """Call any method, and print its result as JSON.

    If JSON is -, stdin is read. Bytes are base64 both ways. Ids and paths are sent as they are.
    """
    for field in METHODS[method].params.values() if method in METHODS else []:
        if field.hint is bytes and isinstance(params.get(field.name), str):
            try:
                params[field.name] = base64.b64decode("".join(params[field.name].split()), validate=True)
            except ValueError:
                raise invalid(field.name, "must be base64") from None
    output.print_json(await eyrie.call(method, params))


@click.command(cls=Command)
@click.option("--compact", is_flag=True, help="First compress every finished run. Nothing is lost.")
async def storage(eyrie: Client, compact: bool) -> None:
    """Show how much the home holds."""
    info = await (eyrie.storage.compact() if compact else eyrie.debug.storage())
    fields = {
        "Home": output.short_path(eyrie.info["home"]),
        "Database": f"{output.size(info['dbBytes'])}, and {output.size(info['walBytes'])} of write-ahead log",
        "Raw files": output.size(info["rawBytes"]),
        "Snapshots": output.size(info["snapshotBytes"]),
        "Events": f"{info['events']:,}",
        "Deleted, not yet reaped": f"{info['backlog']:,}",
        "Slow appends": f"{info['slowAppends']:,}",
        "Late events dropped": f"{info['lateEventsDropped']:,}",
        "Failed raw writes": f"{info['rawFailures']:,}",
    }
    output.report_fields(info, fields)


@click.command(cls=Command)
@click.argument("folder", metavar="DIR", type=UserPath())
async def backup(eyrie: Client, folder: str) -> None:
    """Copy the home into a new folder, while agents go on. Worktrees are left out."""
    with output.working("Copying"):
        done = await eyrie.storage.backup(folder)
    output.report(done, f"Wrote {output.size(done['bytes'])} to {output.short_path(done['path'])}.")
    for warning in done.get("warnings", ["Worktrees are left out."]):
        output.hint(warning)
    output.hint("To open the backup, set EYRIE_HOME to it.")


@click.command(cls=Command)
@session_argument
@click.argument("run", required=False)
@click.option("--after", type=click.IntRange(0), default=0, metavar="N", help="Start after line N.")
async def raw(eyrie: Client, found: Session, run: str | None, after: int) -> None:
    """Print what the agent itself printed during a run, as JSON lines.

    RUN is an id or a number from 1; by default, the latest. --json wraps each line with its number and type.
    """
    run_id = found.get("lastRunId") if run is None else await find_run_id(eyrie, found, run)
    if run_id is None:
        raise EyrieError("run.notFound", "The session has had no run yet.")
    skipped = 0
    while True:
        page = await eyrie.debug.raw(found["id"], run_id, after_raw_seq=after)
        skipped = max(skipped, page["skipped"])
        if not page["items"]:
            break
        after = page["items"][-1]["rawSeq"]
        for line in page["items"]:
            output.print_json(line if output.wants_json() else line["raw"], indent=None)
    if skipped:
        output.hint("The file has lines that cannot be read. They were skipped.")


@click.command(cls=Command)
@click.option("--by", multiple=True, type=click.Choice(get_args(UsageGroup)), help="A key to group by.")
@id_option("project", "--project", help="Only this project.")
@click.option("--since", type=click.DateTime(["%Y-%m-%d"]), help="The first day to count.")
@click.option("--until", type=click.DateTime(["%Y-%m-%d"]), help="The last day to count.")
async def usage(eyrie: Client, by: Sequence[UsageGroup], **filters: Any) -> None:
    """Show the tokens and cost of all runs, by day or by other keys."""
    keys: list[UsageGroup] = list(dict.fromkeys(by)) or ["day"]
    names = {each["id"]: each["name"] for each in await list_all(eyrie.project.list, include_archived=True)}
    for name, days_later in [("since", 0), ("until", 1)]:
        if day := filters[name]:  # Not every system can convert a day outside these years.
            day = min(max(day, datetime(1971, 1, 1)), datetime(3000, 1, 1))
            filters[name] = round((day + timedelta(days_later)).timestamp() * 1000)
    totals = (await eyrie.usage.list(group_by=keys, **filters))["items"]
    rows = [[*(_group_name(total, key, names) for key in keys), *_amounts(total)] for total in totals]
    if len(rows) > 1:
        whole = (await eyrie.usage.list(**filters))["items"][0]
        rows.append(["total", *[""] * (len(keys) - 1), *_amounts(whole)])
    headers = [*keys, "runs", "input", "cached", "output", "cost"]
    output.report_table(totals, headers, rows, if_empty="No usage is recorded.")
    by_model = (await eyrie.usage.list(group_by=["model"], **filters))["items"]
    if unpriced := [it.get("model", "unnamed models") for it in by_model if "costUsd" not in it["usage"]]:
        output.hint(f"No cost is counted for {', '.join(unpriced)}. `[prices]` in config.toml gives one.")


def _group_name(total: UsageTotal, key: UsageGroup, project_names: dict[str, str]) -> str:
    if key == "project" and "project" in total:
        return project_names.get(total["project"]) or f"{output.short(total['project'])} (deleted)"
    return total.get(key, "-")


def _amounts(total: UsageTotal) -> list[str]:
    used = total["usage"]
    counts = [total["runs"], used.get("inputTokens"), used.get("cachedTokens"), used.get("outputTokens")]
    cost = f"${used['costUsd']:,.4f}" if "costUsd" in used else "-"
    return [*(f"{count:,}" if count else "-" for count in counts), cost]
