"""Damage to good lines of JSON. `choices` is an iterator over a fuzzer's bytes, which decide all of it."""

import json
from contextlib import suppress
from functools import cache

import orjson

NESTED = json.loads("[" * 300 + "]" * 300)
ODD_VALUES = [
    *(None, True, 0, -1, 2**63 - 1, 2**63, 0.5, 1e308),
    *("", " ", "id", "\0", "\udc80"),
    *([], [None], {}, {"type": 1}, NESTED),
]

_REMOVED = object()
_REPLACEMENTS = [*(orjson.Fragment(json.dumps(value)) for value in ODD_VALUES), _REMOVED, _REMOVED]


def pick(choices, options):
    return options[next(choices, 0) % len(options)]


def window(choices, lines, size):
    """Some lines in a row. It is no rarer for the first and the last to be among them."""
    start = pick(choices, range(1 - size, len(lines)))
    return lines[min(max(start, 0), max(len(lines) - size, 0)) :][:size]


def with_odd_value(choices, line, keep=()):
    """The line with one value, at any depth, replaced or removed. That is never one of the keys in `keep`."""
    return _with_odd_values(choices, line, 1, keep)


def damaged(choices, lines):
    """The lines, with up to four values replaced or removed, and perhaps one line moved or repeated."""
    lines = list(lines)
    if (move := next(choices, 0) % 8) > 5:
        index = pick(choices, range(len(lines)))
        lines.insert(pick(choices, range(len(lines))), lines.pop(index) if move == 6 else lines[index])
    for index in {pick(choices, range(len(lines))) for _ in range(2)}:
        lines[index] = _with_odd_values(choices, lines[index], pick(choices, (1, 1, 2)), ())
    return lines


def _with_odd_values(choices, line, count, keep):
    value = orjson.loads(line)
    for _ in range(count):
        *steps, key = pick(choices, _paths(line, keep))
        with suppress(LookupError, TypeError):  # The first change took that place away.
            owner = value
            for step in steps:
                owner = owner[step]
            owner[key] = pick(choices, _REPLACEMENTS)
            if owner[key] is _REMOVED:
                del owner[key]
    return orjson.dumps(value)


@cache
def _paths(line, keep):
    return [path for path in _paths_in(orjson.loads(line)) if path[-1] not in keep]


def _paths_in(value):
    members = value.items() if type(value) is dict else enumerate(value[:2]) if type(value) is list else ()
    for key, member in members:
        yield (key,)
        yield from ((key, *path) for path in _paths_in(member))


def oddities(value):
    """Copies in which it, or one value at any depth inside it, is odd or missing."""
    yield from ODD_VALUES
    if isinstance(value, dict):
        for key, member in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from (value | {key: odd} for odd in oddities(member))
    elif isinstance(value, list):
        for index, member in enumerate(value):
            yield from ([*value[:index], odd, *value[index + 1 :]] for odd in oddities(member))


def notification(method, **params):
    """A good line of Codex's, to damage."""
    return {"method": method, "params": {"threadId": "thread", **params}}


ACCEPTED = {"id": 1, "result": {"turn": {"id": "turn"}}}
STARTED = notification("turn/started", turn={"id": "turn"})
COMPLETED = notification("turn/completed", turn={"id": "turn", "status": "completed"})
