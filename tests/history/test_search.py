import pytest
import trio

from eyrie_trio.history import search
from eyrie_trio.protocol.events import (
    MessageCompleted,
    MessageDelta,
    MessageRetracted,
    ToolCompleted,
    ToolStarted,
    ToolUpdated,
)
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.store import search as index
from eyrie_trio.testing.steps import Question, Say, Tool, Wait
from tests.history.support import count, say, settle
from tests.support.kit import Emit, first, refused, rig_of
from tests.support.steps import counting_steps


async def snippets(kit, text, **params):
    return [hit["snippet"] for hit in (await kit.client.search.query(text, **params))["items"]]


def messages(*texts):
    return Emit(*(MessageCompleted("assistant", text) for text in texts))


@pytest.mark.parametrize(
    ("query", "match", "decoy"),
    [
        ("存储", "事件的存储方式", "存 储"),
        ("parse_frame(", "call try_parse_frame(data)", "parse frame(data) and parse_frame"),
        ('"', 'it said "no"', "it said 'no'"),
        ("a OR b", "pick A or B now", "a b"),
        ("100%", "at 100% now", "at 1000 now"),
        ("_", "snake_case", "plain"),
        ('ab" OR "cd', 'ab" OR "cd', "ab cd"),
        ("NEAR(*", "near(*)", "near"),
        ("ПРИВЕТ", "он сказал привет", "приват"),
        ("Я", "я", "ю"),
        ("STRASSE", "Große Straße 5", "Strase"),
        ("r\xe9sum\xe9", "my Re\u0301sume\u0301 is", "resume"),
        ("RE\u0301SUME\u0301", "my r\xe9sum\xe9 is", "resume"),
        ("\ud55c\uae00", "\u1112\u1161\u11ab\u1100\u1173\u11af", "\ud558\uae00"),
        ("a\0b", "xa\0by", "anb"),
        ("any", "company", "none"),
        ("存储", "事件的存储", "储存"),
        ("z", "quiz", "quit"),
        ("e", "eel", "ill"),
        ("\uffff", "a\uffff", "a\ufffd"),
        ("\U0010ffff", "\U0010ffff" * 3, "none"),
    ],
)
async def test_text_is_found_literally_whatever_its_case(kit, query, match, decoy):
    await kit.turn(await kit.session(), messages(decoy, match, decoy))
    assert await snippets(kit, query) == [match]


async def test_a_hit_names_the_event_with_the_text_and_quotes_its_surroundings(kit):
    session = await kit.session()
    events = await kit.turn(session, Say("ß" * 100, "\n\nthe Needle\nis here", "y" * 100))
    (hit,) = (await kit.client.search.query("needle"))["items"]
    assert hit["sessionId"] == session["id"]
    assert events[hit["sessionSeq"] - 1]["type"] == "message.completed"
    assert hit["createdAt"] == events[hit["sessionSeq"] - 1]["createdAt"]
    assert hit["title"] == (await kit.client.session.get(session["id"]))["title"]
    assert hit["snippet"] == f"…{'ß' * 54} the Needle is here{'y' * 52}…"


async def test_prompts_titles_and_messages_cut_short_are_found_but_not_output(kit):
    session = await kit.session()
    steps = Tool("grep kiwi", output="kiwi in output"), Say("ki", "wi, cut", every=1, complete=False)
    await say(kit, session, f"kiwi? {kit.script(*steps)}")
    assert await snippets(kit, "kiwi") == ["kiwi, cut", "grep kiwi", "kiwi? [script 1]"]


async def test_an_open_turn_is_searched_as_it_now_stands(kit):
    session = await kit.session()
    prompt = kit.script(
        Emit(
            MessageCompleted("assistant", "fig one", "a"),
            ToolStarted("t", "shell", "execute", "fig draft"),
            MessageDelta("assistant", "fig unfinished", "b"),
        ),
        Wait(5),
        Emit(MessageRetracted("assistant", "a"), ToolUpdated("t", title="fig final")),
        Emit(ToolCompleted("t", "completed")),
        Wait(),
    )
    await kit.client.turn.start(session["id"], prompt)
    await first(kit, session, "message.delta")
    assert await snippets(kit, "fig") == ["fig draft", "fig one"]
    await first(kit, session, "tool.completed")
    assert await snippets(kit, "fig") == await snippets(kit, "fi") == ["fig final"]


async def test_a_secret_answer_is_never_found(kit):
    session = await kit.session()
    await kit.client.turn.start(session["id"], kit.script(Question("Password?", secret=True)))
    request = await first(kit, session, "input.requested")
    await kit.client.input.respond(session["id"], request["inputId"], {"answer": ["hunter2"]})
    await first(kit, session, "run.completed")
    assert await snippets(kit, "hunter2") == []
    assert await snippets(kit, "you said") == ["You said: [REDACTED]"]


async def test_a_message_too_long_to_index_is_still_found(kit):
    await kit.turn(await kit.session(), messages("x" * 3_000_000 + " needle"))
    assert len(await snippets(kit, "needle")) == 1
    assert len(await snippets(kit, "dl")) == 1
    assert await snippets(kit, "thread") == []


@pytest.mark.parametrize("start", [32 * 1024 - 3, 32 * 1024, 64 * 1024 + 1])
async def test_a_long_message_is_read_in_windows_that_hide_nothing(kit, start):
    await kit.turn(await kit.session(), messages("x" * start + "Needle" + "y" * 40_000))
    assert await snippets(kit, "needle") == [f"…{'x' * 60}Needle{'y' * 60}…"]


@pytest.mark.parametrize(
    ("query", "written", "part_of_it"),
    [
        ("caf\xe9s", "Cafe\u0301s", "cafe"),
        ("\ud55c\uae00", "\u1112\u1161\u11ab\u1100\u1173\u11af", "\ud558"),
    ],
)
async def test_a_window_never_parts_a_letter_from_its_accent(query, written, part_of_it):
    for start in range(1024 - 8, 1024 + 2):
        text = "\xdf" * start + written + "y" * 10
        assert await search.Matcher(query).snippet(text) == f"…{text[start - 60 :]}"
        assert await search.Matcher(part_of_it).snippet(text) is None


@pytest.mark.parametrize("chars", [300, 30_000])
async def test_texts_that_are_slow_to_fold_hold_up_no_session(kit, monkeypatch, chars):
    await kit.turn(await kit.session(), messages(*[("Maß データ " * chars)[:chars] + "z"] * 40))
    folded_in_round = [0]

    def counted(text):
        folded_in_round[-1] += len(text)
        return index.fold(text)

    async def count_rounds():
        while True:
            folded_in_round.append(0)
            await trio.lowlevel.checkpoint()

    monkeypatch.setattr(search, "fold", counted)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(count_rounds)
        assert len(await snippets(kit, "z")) == 40
        nursery.cancel_scope.cancel()
    assert 0 < max(folded_in_round) < 50_000


async def test_a_call_is_found_by_the_title_that_it_ended_with(kit):
    calls = [ToolStarted(name, "shell", "execute", f"yam {name}") for name in "ab"]
    endings = ToolCompleted("a", "completed"), ToolCompleted("b", "completed", title="yam renamed")
    await kit.turn(await kit.session(), Emit(*calls, *endings))
    assert await snippets(kit, "yam") == ["yam renamed", "yam a"]


async def test_indexing_reads_no_output_and_takes_few_statements_for_a_call(kit, monkeypatch):
    read, real = [], index._Step.take
    monkeypatch.setattr(index._Step, "take", lambda *args: read.append(args[1]["type"]) or real(*args))
    await kit.turn(await kit.session(), *(Tool(f"cat {number}", output="text") for number in range(200)))
    statements = []
    rig_of(kit).db.connection.exec_trace = lambda _cursor, sql, _values: statements.append(sql) or True
    assert await snippets(kit, "cat 199") == ["cat 199"]
    assert set(read) == {"message.user", "tool.started"}
    assert len(statements) < 2 * 200 + 40


async def test_rare_characters_are_found_in_an_old_session_without_reading_the_rest(kit):
    await kit.turn(await kit.session(), messages("事件的存储"))
    session, costs = await kit.session(), []
    for amount in (200, 1800):
        await kit.turn(session, messages(*(f"另一条消息 {number}" for number in range(amount))))
        await settle()
        with counting_steps(rig_of(kit).db) as steps:
            assert await snippets(kit, "存储") == await snippets(kit, "存") == ["事件的存储"]
        costs.append(len(steps))
    assert costs[1] < 1.5 * costs[0]


@pytest.mark.parametrize("sessions_per_part", [1, 512])
@pytest.mark.parametrize("query", ["plum", "um", "u"])
async def test_pages_run_from_the_newest_to_the_oldest_across_sessions(
    kit, monkeypatch, query, sessions_per_part
):
    monkeypatch.setattr(index, "_SESSIONS_PER_PART", sessions_per_part)
    if query == "u":
        monkeypatch.setattr(index, "_RARE_PLACES_MAX", 100)
    sessions = [await kit.session(), await kit.session()]
    for turn in range(3):
        texts = [f"plum {turn * 1100 + number}" for number in range(1100)]
        await kit.turn(sessions[turn % 2], messages(*texts))
        await trio.sleep(3)
    found, cursor = [], None
    while cursor is not None or not found:
        page = await kit.client.search.query(query, limit=1000, cursor=cursor)
        found, cursor = found + [hit["snippet"] for hit in page["items"]], page.get("nextCursor")
    assert found == [f"plum {number}" for number in reversed(range(3300))]
    with refused("cursor.invalid"):
        await kit.client.search.query(query, cursor="x")


async def test_a_search_keeps_to_its_project_or_session_and_skips_the_archived(kit, tmp_path):
    here, parked = await kit.session(), await kit.session()
    elsewhere = await kit.client.session.create("scripted", cwd=str(tmp_path))
    for name, session in {"here": here, "parked": parked, "elsewhere": elsewhere}.items():
        await say(kit, session, f"pear {name}")
    await kit.client.session.archive(parked["id"])
    assert sorted(await snippets(kit, "pear")) == ["pear elsewhere", "pear here"]
    assert len(await snippets(kit, "pear", include_archived=True)) == 3
    assert await snippets(kit, "pear", project_id=here["projectId"]) == ["pear here"]
    assert await snippets(kit, "pear", session_id=parked["id"]) == ["pear parked"]
    with refused("project.notFound"):
        await kit.client.search.query("pear", project_id="none")


async def test_the_index_is_filled_between_turns_and_not_while_text_streams(kit):
    session = await kit.session()
    await kit.client.turn.start(session["id"], kit.script(Say("one"), Wait(60)))
    await settle()
    assert count(kit, "search_texts") == 0
    await first(kit, session, "run.completed")
    await settle()
    assert count(kit, "search_texts") == 2


async def test_what_was_not_indexed_before_a_crash_is_found_after_it_and_once(kit):
    session, other = await kit.session(), await kit.session()
    await say(kit, session, "date one")
    assert await snippets(kit, "date") == ["date one"]
    await kit.client.turn.start(session["id"], kit.script(Say("date two"), Tool("cut short", seconds=60)))
    await first(kit, session, "tool.started")
    await kit.restart(crash=True)
    assert await snippets(kit, "date", session_id=other["id"]) == []
    assert await snippets(kit, "date") == ["date two", "date one"]
    await say(kit, other, "date three")
    assert await snippets(kit, "date", limit=1) == ["date three"]


async def test_a_deleted_session_never_matches_and_the_index_shrinks(kit):
    def index_bytes():
        return rig_of(kit).db.execute("SELECT sum(length(block)) FROM search_index_0_data").get

    kept, doomed = await kit.session(), await kit.session()
    await say(kit, kept, "lime kept")
    await kit.turn(doomed, messages(*(f"lime {new_id() * 5}" for _ in range(2000))))
    await settle()
    before = index_bytes()
    await kit.client.session.delete(doomed["id"])
    assert await snippets(kit, "lime") == await snippets(kit, "li") == ["lime kept"]
    await settle()
    assert count(kit, "search_texts") == 2
    assert index_bytes() < before / 50


async def test_hits_of_one_second_are_newest_first_across_sessions(kit):
    sessions = [await kit.session() for _ in range(3)]
    for number in range(9):  # All of this is over before the index first reads any of it.
        await kit.turn(sessions[number % 3], Wait(0.02), messages(f"plum {number}"))
    assert await snippets(kit, "plum") == [f"plum {number}" for number in reversed(range(9))]
