import os

import pytest
import trio
import trio.testing

from eyrie_trio.cli.terminal.dialogs import Keyboard, parse_answer


@pytest.mark.parametrize(
    ("text", "multiple", "free_text", "expected"),
    [
        ("2", False, False, ["b"]),
        ("red, ripe", True, False, ["a"]),
        ("green, 1", True, False, ["b", "a"]),
        ("1, 2", False, False, []),
        ("3", False, False, []),
        ("Blue", False, True, ["Blue"]),
        ("", False, True, []),
    ],
)
def test_an_answer_is_a_number_a_label_or_free_text(text, multiple, free_text, expected):
    options = [{"id": "a", "label": "Red, ripe"}, {"id": "b", "label": "Green"}]
    assert parse_answer({"options": options, "multiple": multiple, "freeText": free_text}, text) == expected


async def test_a_secret_is_not_echoed_and_the_next_answer_is():
    screen, terminal = os.openpty()

    async def type_line(line):
        await trio.testing.wait_all_tasks_blocked()
        os.write(screen, line)

    keyboard = Keyboard(terminal)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(type_line, b"hunter2\n")
        assert await keyboard.read_line("Key:", secret=True) == "hunter2"
        nursery.start_soon(type_line, b"plain\n")
        assert await keyboard.read_line("Name:") == "plain"
    assert os.read(screen, 5) == b"plain"
    os.close(screen)
    os.close(terminal)
