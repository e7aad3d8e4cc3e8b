"""What commands print. Every text passes through `visible`, so a terminal never obeys it."""

import base64
import io
import json
import os
import re
import shlex
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import (
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    redirect_stderr,
    redirect_stdout,
)
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import click
import trio
from rich import filesize
from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    from rich.status import Status  # Slow to import.

_SHORT_ID_CHARS: Final = 8
_COLUMN_CHARS_MIN: Final = 12
_COLUMN_CHARS_WANTED: Final = 18
_LOGGED_PROGRESS_SECONDS: Final = 3
_GAP: Final = "  "
# Control characters but tab and newline, and the marks that make text read in another order.
_OBEYED: Final = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_CONTROL_PICTURES: Final = 0x2400
_STATUS_STYLES: Final = {
    **dict.fromkeys(["active", "inProgress", "found", "ready"], "green"),
    **dict.fromkeys(["waiting", "review", "logged out"], "yellow"),
    **dict.fromkeys(["error", "failed"], "red"),
    **dict.fromkeys(["archived", "closed", "suspended", "done", "cancelled", "missing"], "dim"),
}

Cell = str | Text


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


out: Final = _Console(markup=False, emoji=False, highlight=False)
err: Final = _Console(markup=False, emoji=False, highlight=False, stderr=True)


class TerminalStandIn(io.TextIOBase):
    """A stream that is drawn on like a terminal, and passes what is written to a function."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write

    def write(self, text: str) -> int:
        self._write(text)
        return len(text)

    def isatty(self) -> bool:
        return True


@contextmanager
def paged() -> Iterator[None]:
    """Shows what the block prints in the user's pager, if that is taller than the terminal."""
    is_ours = out.is_terminal and sys.stdout is sys.__stdout__  # In a conversation it is the editor's.
    if not is_ours or wants_json() or os.environ.get("PAGER") == "":
        yield
        return
    pieces: list[str] = []
    held = TerminalStandIn(pieces.append)
    try:
        with redirect_stdout(held), redirect_stderr(held if sys.stderr.isatty() else sys.stderr):
            yield
    finally:
        text = "".join(pieces)
        if text.count("\n") < out.height:
            print(text, end="", flush=True)
        else:
            os.environ.setdefault("LESS", "FRX")  # As git does: colours show, and the text stays afterwards.
            try:
                click.echo_via_pager(text.removesuffix("\n"), color=True)
            except (ValueError, OSError) as error:
                print(text, end="", flush=True)
                warn(f"$PAGER could not be run: {error}")


def visible(text: str) -> str:
    """`text` with a picture, such as ␛, for each character that a terminal would obey."""

    def picture(match: re.Match[str]) -> str:
        return chr(_CONTROL_PICTURES + ord(match[0])) if match[0] < " " else _json_escape(match)

    return _OBEYED.sub(picture, text.replace("\r\n", "\n"))


def _json_escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def styled(text: str, style: str = "") -> Text:
    return Text(visible(text), style)


def say(console: Console, *pieces: Cell, between: str = "", end: str = "\n") -> None:
    """Prints the pieces side by side. On a terminal, lines wrap between words."""
    if console.is_terminal:
        console.print(Text(between).join(map(_as_text, pieces)), end=end)
    else:  # Rich would take twenty times as long to do nothing.
        plain = (visible(piece) if isinstance(piece, str) else piece.plain for piece in pieces)
        print(between.join(plain), end=end, file=console.file, flush=True)


def hint(text: str) -> None:
    """Prints advice for a person on stderr, where a script does not capture it."""
    if not wants_json():
        _say_unwrapped(styled(text, "dim"))


def warn(text: str) -> None:
    _say_unwrapped(styled(f"! {text}", "yellow"))


def _say_unwrapped(text: Text) -> None:
    """Leaves wrapping to the terminal, so that a command in the text is copied as one line."""
    err.print(text, soft_wrap=True)


def run_hint(*flags: str) -> str:
    """An `eyrie run` that works when pasted. On a terminal it needs no prompt."""
    return shlex.join(["eyrie", "run", *flags]) + ("" if err.is_terminal else ' "your prompt"')


def asking(text: str) -> Text:
    return Text.assemble(styled("? ", "bold yellow"), styled(text, "bold"))


def working(activity: str) -> AbstractContextManager["Status | None"]:
    """A spinner, if there is a terminal to show it on."""
    return err.status(styled(activity, "dim"), spinner_style="dim") if err.is_terminal else nullcontext()


@asynccontextmanager
async def progress(activity: str, measure: Callable[[], Awaitable[str]]) -> AsyncIterator[None]:
    """Shows a spinner that says how far the work has come. With no terminal, it prints a line at times."""

    async def report(show: Callable[[str], None], seconds: float) -> None:
        while True:
            await trio.sleep(seconds)
            show(f"{activity}: {await measure()}")

    with working(activity) as spinner:
        async with trio.open_nursery() as nursery:
            if spinner:
                nursery.start_soon(report, lambda text: spinner.update(styled(text, "dim")), 0.2)
            else:
                nursery.start_soon(report, hint, _LOGGED_PROGRESS_SECONDS)
            yield
            nursery.cancel_scope.cancel()


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("json"))


def as_json(value: object, indent: int | None = None) -> str:
    must_escape = not out.encoding.startswith("utf")
    text = json.dumps(
        value, indent=indent, ensure_ascii=must_escape, default=lambda data: base64.b64encode(data).decode()
    )
    return _OBEYED.sub(_json_escape, text)


def print_json(value: object, indent: int | None = 2) -> None:
    print(as_json(value, indent), flush=True)


def report(value: object, text: str) -> None:
    """Prints a command's result: `value` for a script, or `text` for a person."""
    if wants_json():
        print_json(value)
    else:
        print(visible(text), flush=True)  # Unwrapped, so that a long path can be copied.


def report_fields(value: object, fields: Mapping[str, Cell | None]) -> None:
    if wants_json():
        print_json(value)
        return
    width = max(len(name) for name, content in fields.items() if content)
    room = out.width - width - len(_GAP)
    for name, content in fields.items():
        text = _as_text(content or "")
        lines = text.wrap(out, max(room, _COLUMN_CHARS_MIN)) if out.is_terminal else text.split()
        for index, line in enumerate(lines if text else []):
            say(out, styled(("" if index else name).ljust(width), "dim"), _GAP, line)


def report_table(
    items: Sequence[Any], headers: Sequence[str], rows: Iterable[Sequence[Cell]], *, if_empty: str
) -> None:
    if wants_json():
        print_json(items)
    elif items:
        with paged():
            print_table(headers, rows)
    else:
        hint(if_empty)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], console: Console = out) -> None:
    """Prints one line a row. In a pipe nothing is cut.

    A narrow terminal drops the columns whose header ends in "?", the last first, and then cuts the widest.
    """
    lines = [[styled(header.upper().rstrip("?"), "bold") for header in headers]]
    lines += [[_on_one_line(cell) for cell in row] for row in rows]
    widths = dict(enumerate(max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)))
    room = console.width + len(_GAP) if console.is_terminal else sys.maxsize
    for index in reversed(range(len(headers))):
        needed = sum(min(width, _COLUMN_CHARS_WANTED) + len(_GAP) for width in widths.values())
        if needed > room and headers[index].endswith("?"):
            del widths[index]
    while sum(widths.values()) + len(_GAP) * len(widths) > room and max(widths.values()) > _COLUMN_CHARS_MIN:
        widths[max(widths, key=widths.__getitem__)] -= 1
    for line in lines:
        for index, width in widths.items():
            line[index].truncate(width, overflow="ellipsis", pad=True)
        joined = Text(_GAP).join(line[index] for index in widths)
        joined.rstrip()
        say(console, joined)


def _as_text(cell: Cell) -> Text:
    return styled(cell) if isinstance(cell, str) else cell


def _on_one_line(cell: Cell) -> Text:
    text = _as_text(cell)
    text.plain = text.plain.replace("\n", " ").replace("\t", " ")
    return text


def short(entity_id: str) -> str:
    return entity_id[:_SHORT_ID_CHARS]


def status(name: str) -> Text:
    return styled(name, _STATUS_STYLES.get(name, ""))


def short_path(path: str) -> str:
    home = Path.home()
    return str("~" / Path(path).relative_to(home)) if Path(path).is_relative_to(home) else path


def ago(milliseconds: int) -> str:
    seconds = time.time() - milliseconds / 1000
    for unit, length in [("d", 86400), ("h", 3600), ("m", 60)]:
        if seconds >= length:
            return f"{seconds // length:.0f}{unit} ago"
    return "just now"


def moment(milliseconds: int) -> str:
    """Formats a time as local time, with the day unless that is today."""
    then = time.localtime(milliseconds / 1000)
    return time.strftime("at %H:%M" if then[:3] == time.localtime()[:3] else "on %a %d %b at %H:%M", then)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(byte_count: int) -> str:
    return filesize.decimal(byte_count)
