"""The usage ledger: what agents have used, stored as they report it and kept after their sessions are gone.

Usage that the agent gave no cost is priced with the user's prices. The end of its run fixes that cost, so a
later change of price leaves the past alone. Usage that had no price by then takes the one that is set later.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, Final, cast

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, invalid
from eyrie_trio.protocol.limits import NAME_CHARS_MAX, USAGE_TOTALS_MAX
from eyrie_trio.protocol.signals import Used
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database, to_json

_COUNTS: Final = ("inputTokens", "outputTokens", "cachedTokens")
_LARGEST: Final = 1e15  # JavaScript reads whole numbers up to here exactly.
_COST: Final = """ifnull(cost, (
    SELECT ((input_tokens - cached_tokens) * input + cached_tokens * cached + output_tokens * output) / 1e6
    FROM prices WHERE prices.model = usage_ledger.model))"""
_SUMS: Final = f"total(input_tokens), total(output_tokens), total(cached_tokens), total({_COST})"


def set_prices(db: Database, prices: Mapping[str, Mapping[str, float]]) -> None:
    """Replaces the stored prices. Cached input that has no price of its own costs as much as other input."""
    wanted = {(name, it["input"], it.get("cached", it["input"]), it["output"]) for name, it in prices.items()}
    if wanted != set(db.execute("SELECT * FROM prices")):
        with db.transaction():
            db.execute("DELETE FROM prices")
            db.connection.executemany("INSERT INTO prices VALUES (?, ?, ?, ?)", list(wanted))


def summed(reports: Iterable[Used]) -> Iterator[Used]:
    """Adds up each series of reports of one kind, since each `add` is several writes."""
    for (model, _has_cost), series in groupby(reports, lambda it: (it.model, "costUsd" in it.usage)):
        usages: list[Any] = [report.usage for report in series]
        sums: Any = {name: sum(each.get(name, 0) for each in usages) for name in set().union(*usages)}
        yield Used(sums, model)


def add(db: Database, session_id: str, used: shapes.Usage, model: str | None) -> None:
    """Charges the session's latest run, which is the open one if there is any. Call this in a transaction."""
    run_id = db.execute(
        """SELECT runs.id FROM sessions JOIN runs ON runs.id = last_run_id
           WHERE sessions.id = ? AND after_seq >= copied_seq AND NOT is_draft""",
        (session_id,),
    ).get
    if run_id is None:
        return
    model = model[:NAME_CHARS_MAX] if model else None
    db.execute("UPDATE runs SET model = ifnull(model, ?) WHERE id = ?", (model, run_id))
    if not any(used.values()):
        return
    db.execute(
        """INSERT INTO usage_ledger
           SELECT unhex(?1), date(?2 / 1000, 'unixepoch', 'localtime'), coalesce(?3, model, ''),
                  project_id, provider_id, ?2, ?4, ?5, ?6, ?7
           FROM runs JOIN sessions ON sessions.id = session_id WHERE runs.id = ?1
           ON CONFLICT DO UPDATE SET input_tokens = input_tokens + ?4, output_tokens = output_tokens + ?5,
               cached_tokens = cached_tokens + ?6, cost = coalesce(cost + ?7, cost, ?7)""",
        (run_id, db.now(), model, *(used.get(name, 0) for name in _COUNTS), used.get("costUsd")),
    )
    if "costUsd" in used:  # The agent's cost covers all that the run has used so far.
        db.execute("UPDATE usage_ledger SET cost = 0 WHERE run = unhex(?) AND cost IS NULL", (run_id,))
    db.execute(  # A correction may have emptied a row.
        """DELETE FROM usage_ledger
           WHERE run = unhex(?) AND NOT (input_tokens OR output_tokens OR ifnull(cost, 0))""",
        (run_id,),
    )
    db.execute("UPDATE runs SET usage = ? WHERE id = ?", (to_json(_of_run(db, run_id)), run_id))
    db.touch("session", session_id)


def settle(db: Database, run_id: str) -> tuple[shapes.Usage | None, str | None]:
    """Fixes the cost of a run that is ending, and returns its usage and its model."""
    db.execute(f"UPDATE usage_ledger SET cost = {_COST} WHERE run = unhex(?)", (run_id,))
    return _of_run(db, run_id), db.execute("SELECT model FROM runs WHERE id = ?", (run_id,)).get


def list_usage(
    db: Database,
    project_id: str | None = None,
    since: int | None = None,
    until: int | None = None,
    group_by: Sequence[shapes.UsageGroup] | None = None,
) -> shapes.Listing[shapes.UsageTotal]:
    if not db.execute("SELECT 1 FROM usage_ledger WHERE project = ? LIMIT 1", (project_id,)).get:
        rows.require_given(db, project=project_id)  # A deleted project keeps its totals.
    if since is not None and until is not None and until < since:
        raise invalid("until", "must not be before since")
    filters = {"project = ?": project_id, "began_at >= ?": since, "began_at < ?": until}
    given = {condition: value for condition, value in filters.items() if value is not None}
    keys = list(dict.fromkeys(group_by or ()))  # Validation lets only the columns' names through.
    grouping = "GROUP BY {0} ORDER BY {0}".format(", ".join(keys)) if keys else ""
    found = db.execute(
        f"""SELECT {", ".join(["count(DISTINCT run)", _SUMS, *keys])} FROM usage_ledger
            WHERE {" AND ".join(given) or "TRUE"} {grouping} LIMIT {USAGE_TOTALS_MAX + 1}""",
        tuple(given.values()),
    ).fetchall()
    if len(found) > USAGE_TOTALS_MAX:
        raise EyrieError("limit.exceeded", f"That is over {USAGE_TOTALS_MAX} totals. Ask for fewer days.")
    totals = [
        {key: value for key, value in zip(keys, row[5:], strict=True) if value}
        | {"runs": row[0], "usage": _as_usage(*row[1:5])}
        for row in found
        if row[0]
    ]
    return {"items": cast(list[shapes.UsageTotal], totals)}


def _of_run(db: Database, run_id: str) -> shapes.Usage | None:
    sums = db.execute(f"SELECT {_SUMS} FROM usage_ledger WHERE run = unhex(?)", (run_id,)).get
    return _as_usage(*sums) or None


def _as_usage(*sums: float) -> shapes.Usage:
    *counts, cost = (min(amount, _LARGEST) for amount in sums)
    usage = dict(zip(_COUNTS, map(int, counts), strict=True), costUsd=round(cost, 10))
    return cast(shapes.Usage, {name: amount for name, amount in usage.items() if amount > 0})
