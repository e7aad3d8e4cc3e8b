"""What users run: a few agents at a model's pace. The consumers of each work run at the same time."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from statistics import median

import orjson

from tests.support.transcripts import ROOT, load
from tools.benchmark import consumers, crowd
from tools.benchmark.consumers import CONSUMERS, OURS, PYTHON_SDK, TYPESCRIPT_SDK, Daemon, Sdk
from tools.benchmark.crowd import DELTAS_PER_SECOND
from tools.benchmark.lab import Bars, Figure, Lab
from tools.benchmark.streams import Stream

_SMOOTH = "`windowMs: 32`"
_WINDOW_MS = 32
_OTHER_DIALECTS = {"Codex": "codex", "ACP": "acp"}
_PIECE = re.compile(rb'"(text|thinking|input_json)_delta"|"delta":"|_chunk"|"in_progress".*"content":\[')

Player = tuple[Callable[[], Daemon | Sdk], Stream, Stream]
"""How to start a consumer, the turn that warms it up, and the turn that is measured."""


def measure(lab: Lab) -> Iterator[Figure | Bars]:
    yield from text(lab, "One agent", 1)
    yield from text(lab, "Five agents", 5)
    yield from recorded_turns(lab)


def text(lab: Lab, who: str, sessions: int) -> Iterator[Figure | Bars]:
    turns = lab.greeting, crowd.text_for(lab, lab.sizes.seconds)
    players = {name: (partial(opener, lab, sessions), *turns) for name, opener in CONSUMERS.items()}
    if sessions == 1:
        players[_SMOOTH] = (partial(consumers.open_daemon, lab, sessions, _WINDOW_MS), *turns)
    work, cpu = f"{who} at {DELTAS_PER_SECOND} deltas/s", _cpu_seconds(lab, players)
    yield from _against_sdks(lab, work, cpu)
    if sessions == 1:
        rates = {name: 1000 * cpu[name] / lab.sizes.seconds for name in CONSUMERS}
        yield Bars(work, "Milliseconds of CPU each second; less is better", rates)


def recorded_turns(lab: Lab) -> Iterator[Figure]:
    claude, agent = _recorded(lab, "claude"), lab.replaying_agent
    players = {
        OURS: (partial(_open_daemon, lab, "claude-code"), claude, claude),
        _SMOOTH: (partial(_open_daemon, lab, "claude-code", _WINDOW_MS), claude, claude),
        PYTHON_SDK: (partial(consumers.open_python_sdk, lab, 1, agent), claude, claude),
        TYPESCRIPT_SDK: (partial(consumers.open_typescript_sdk, lab, 1, agent), claude, claude),
    }
    for name, kind in _OTHER_DIALECTS.items():
        turn = _recorded(lab, kind)
        players[name] = (partial(_open_daemon, lab, kind), turn, turn)
    cpu = _cpu_seconds(lab, players)
    yield from _against_sdks(lab, "A recorded turn of Claude Code at that pace", cpu)
    each = {name: cpu[name] / turn.lines * 1e6 for name, (_open, _warm_up, turn) in players.items()}
    for name in _OTHER_DIALECTS:
        measured = f"{each[name]:.0f} µs, {_share(lab, cpu[name])} of a core; Claude Code {each[OURS]:.0f} µs"
        yield Figure(
            f"A recorded turn of {name}, CPU per line",
            measured,
            each[name] / each[OURS],
            at_most=1,
            is_goal=True,
        )


def _against_sdks(lab: Lab, work: str, cpu: dict[str, float]) -> Iterator[Figure]:
    peers = "; ".join(f"{name} {_share(lab, cpu[name])}" for name in (TYPESCRIPT_SDK, PYTHON_SDK))
    for name, setting, target in [(OURS, "", 0.5), (_SMOOTH, f", with {_SMOOTH}", 1)]:
        if name in cpu:
            measured = f"{_share(lab, cpu[name])} of a core; {peers}"
            yield Figure(
                f"{work}{setting}, CPU",
                measured,
                cpu[name] / cpu[TYPESCRIPT_SDK],
                at_most=target,
                is_goal=True,
            )


def _share(lab: Lab, cpu_seconds: float) -> str:
    return f"{cpu_seconds / lab.sizes.seconds:.2%}"


def _cpu_seconds(lab: Lab, players: dict[str, Player]) -> dict[str, float]:
    spent = defaultdict(list)
    with ExitStack() as stack, ThreadPoolExecutor(len(players)) as threads:
        plays = []
        for opener, warm_up, turn in players.values():
            consumer = stack.enter_context(opener())
            consumer.play(warm_up)
            plays.append(partial(_cpu_of_turn, consumer, turn))
        for _ in range(min(lab.sizes.repeats, 3)):
            for name, seconds in zip(players, threads.map(lambda play: play(), plays), strict=True):
                spent[name].append(seconds)
    return {name: median(seconds) for name, seconds in spent.items()}


def _cpu_of_turn(consumer: Daemon | Sdk, turn: Stream) -> float:
    before = consumer.cpu_seconds()
    consumer.play(turn, DELTAS_PER_SECOND)
    return consumer.cpu_seconds() - before


def _open_daemon(lab: Lab, kind: str, window_ms: int | None = None) -> Daemon:
    daemon = Daemon(lab.new_folder())
    daemon.call(
        "provider.add", providerId="fake", kind=kind, config={"executablePath": str(lab.replaying_agent)}
    )
    daemon.follow(daemon.create_session(), window_ms)
    return daemon


def _recorded(lab: Lab, dialect: str) -> Stream:
    """Renders the turn of tests/providers/benchmark, with each streamed piece repeated to fill the time."""
    lines = _printed_in_turn(dialect)
    repeats = max(1, round(lab.sizes.seconds * DELTAS_PER_SECOND / len(list(filter(_PIECE.search, lines)))))
    rendered, output = [], ""
    for before, line in zip([b"", *lines], lines, strict=False):
        if b'"thinking_tokens",' in line:  # Claude Code prints one before each piece of reasoning.
            continue
        if not _PIECE.search(line):
            rendered.append(line)
            continue
        for _ in range(repeats):
            rendered += [b"", before] if b'"thinking_tokens",' in before else [b""]
            if b'"in_progress"' in line:  # Each of OpenCode's updates has all of the command's output so far.
                output += "more\n"
                update = orjson.loads(line)
                update["params"]["update"]["content"][0]["content"]["text"] = output
                line = orjson.dumps(update)
            rendered.append(line)
    path = lab.scratch / f"recorded-{dialect}"
    path.write_bytes(b"\n".join([*rendered, b""]).replace(ROOT.encode(), bytes(lab.scratch)))
    count = len(rendered) - rendered.count(b"")
    return Stream(path, count, len("All of the tests pass. "), messages_min=rendered.count(b""))


def _printed_in_turn(dialect: str) -> list[bytes]:
    """What the agent printed after the prompt, with the ids that the stand-in uses."""
    entries = load("benchmark", dialect)
    start = max(n for n, (way, line) in enumerate(entries) if way == "in" and "mock-script" in str(line))
    prompt = entries[start][1]
    lines = [line for way, line in entries[start:] if way == "out" and line.get("type") != "control_response"]
    printed = b"\n".join(map(orjson.dumps, lines))
    if dialect == "claude":
        return printed.replace(prompt["uuid"].encode(), b"@ID@").split(b"\n")
    printed = printed.replace(b'"id":%d,"result"' % prompt["id"], b'"id":@ID@,"result"')
    printed = printed.replace(
        (prompt["params"].get("threadId") or prompt["params"]["sessionId"]).encode(), b"s"
    )
    if dialect == "codex":
        printed = printed.replace(lines[0]["result"]["turn"]["id"].encode(), b"turn-@ID@")
    return re.sub(rb'"(call_|exec-)', rb'"\1@ID@', printed).split(b"\n")
