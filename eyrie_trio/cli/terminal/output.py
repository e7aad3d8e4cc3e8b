"""What commands print. Every text passes through `visible`, so a terminal never obeys it."""

import binascii
import io
import json
import os
import re
import shlex
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cache
from itertools import cycle
from typing import Any, Final, TextIO

import click

SPINNER: Final = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
ERASE_LINE: Final = "\r\x1b[2K"

_SPIN_SECONDS: Final = 0.2
_SHORT_ID_CHARS: Final = 8
_COLUMN_CHARS_MIN: Final = 12
_COLUMN_CHARS_WANTED: Final = 18
_LOGGED_PROGRESS_SECONDS: Final = 3
_GAP: Final = "  "
# Control characters but tab and newline, and the marks that make text read in another order.
_OBEYED: Final = "[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
_CONTROL_PICTURES: Final = 0x2400
_STATUS_STYLES: Final = {
    **dict.fromkeys(["active", "inProgress", "found", "ready"], "green"),
    **dict.fromkeys(["waiting", "review", "logged out"], "yellow"),
    **dict.fromkeys(["error", "failed"], "red"),
    **dict.fromkeys(["archived", "closed", "suspended", "done", "cancelled", "missing"], "dim"),
}


class Text:
    """Text in pieces, each with a style such as "bold red". Make one with `styled`."""

    def __init__(self, pieces: Iterable[tuple[str, str]] = ()) -> None:
        self.pieces = [piece for piece in pieces if piece[0]]
        self.plain = "".join([text for text, _ in self.pieces])

    def __add__(self, other: "Cell") -> "Text":
        return Text(self.pieces + _as_text(other).pieces)

    def __bool__(self) -> bool:
        return bool(self.plain)

    def part(self, start: int, stop: int) -> "Text":
        pieces = []
        for text, style in self.pieces:
            pieces.append((text[max(start, 0) : max(stop, 0)], style))
            start, stop = start - len(text), stop - len(text)
        return Text(pieces)

    def cut(self, width: int) -> "Text":
        """Returns the text, or as much of it as fits in `width` columns with an ellipsis."""
        if _width(self.plain) <= width:
            return self
        kept = self.part(0, _fitting(self.plain, 0, width - 1))
        return Text([*kept.pieces, ("…", self.pieces[-1][1])])

    def lines(self, width: int) -> Iterator["Text"]:
        """Yields the text's lines. One that is wider than `width` is broken, between words if possible."""
        end = -1
        for line in self.plain.split("\n"):
            start, end = end + 1, end + 1 + len(line)
            while end - start > width // 2 and (stop := start + _fitting(self.plain, start, width)) < end:
                space = self.plain.rfind(" ", start, stop + 1)
                is_between_words = space > start and not self.plain[start:space].isspace()
                yield self.part(start, space if is_between_words else stop)
                start = space + 1 if is_between_words else stop
            yield self.part(start, end)


Cell = str | Text


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # Most commands need not wait for this import.

    return cell_len(text)


def _fitting(text: str, start: int, width: int) -> int:
    """Counts the characters from `start` that fit in `width` columns. A character may take two, or none."""
    if (head := text[start : start + 2 * width]).isascii():
        return min(len(head), width)
    from rich.cells import chop_cells

    return len(next(filter(None, chop_cells(head, width))))


@cache
def _template(style: str, has_color: bool) -> str:
    words = style.split()
    color = next((word for word in words if has_color and word not in ("bold", "dim", "italic")), None)
    bold, dim, italic = (word in words or None for word in ("bold", "dim", "italic"))
    return click.style("%s", fg=color, bold=bold, dim=dim, italic=italic, reset=bool(words))


class Console:
    """Stdout or stderr, whichever stream has that name at the moment."""

    def __init__(self, name: str) -> None:
        self.has_spinner = False
        self._name = name

    @property
    def file(self) -> TextIO:
        stream: TextIO = getattr(sys, self._name)
        return stream

    @property
    def is_terminal(self) -> bool:
        return self.file.isatty()

    @property
    def takes_escape_codes(self) -> bool:
        return self.is_terminal and os.environ.get("TERM") not in ("dumb", "unknown")

    @property
    def takes_styles(self) -> bool:
        return self.takes_escape_codes or os.environ.get("FORCE_COLOR", "") not in ("", "0")

    @property
    def width(self) -> int:
        return _terminal_size("COLUMNS", 0) or 80

    @property
    def height(self) -> int:
        return _terminal_size("LINES", 1) or 25

    def drawn(self, lines: Iterable[Text]) -> list[str]:
        """Returns the lines as they are to be written, with escape codes if the stream takes them."""
        if not self.takes_styles:
            return [line.plain for line in lines]
        has_color = not os.environ.get("NO_COLOR")
        return ["".join([_template(how, has_color) % text for text, how in line.pieces]) for line in lines]

    def print(self, *lines: Text, end: str = "\n") -> None:
        """Prints the lines whole. A terminal wraps them itself, so a command is copied as one line."""
        self.file.write(ERASE_LINE * self.has_spinner + "\n".join(self.drawn(lines)) + end)
        self.file.flush()


def _terminal_size(variable: str, axis: int) -> int:
    if (given := os.environ.get(variable, "")).isdecimal():
        return int(given)
    for descriptor in (1, 2, 0):
        with suppress(OSError):
            return os.get_terminal_size(descriptor)[axis]
    return 0


out: Final = Console("stdout")
err: Final = Console("stderr")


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

    return text if text.isprintable() else re.sub(_OBEYED, picture, text.replace("\r\n", "\n"))


def _json_escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def styled(text: str, style: str = "") -> Text:
    return Text([(visible(text), style)])


def joined(cells: Iterable[Cell], between: str = "") -> Text:
    return Text([piece for cell in cells for piece in [(between, ""), *_as_text(cell).pieces]][1:])


def say(console: Console, *pieces: Cell, between: str = "", end: str = "\n") -> None:
    """Prints the pieces side by side. On a terminal, lines wrap between words."""
    lines = [*map(_as_text, pieces)] if between == "\n" else [joined(pieces, between)]
    if console.is_terminal:
        width = max(console.width, 2)
        lines = [part for line in lines for part in line.lines(width)]
    console.print(*lines, end=end)


def hint(text: str) -> None:
    """Prints advice for a person on stderr, where a script does not capture it."""
    if not wants_json():
        err.print(styled(text, "dim"))


def warn(text: str) -> None:
    err.print(styled(f"! {text}", "yellow"))


def run_hint(*flags: str) -> str:
    """An `eyrie run` that works when pasted. On a terminal it needs no prompt."""
    return shlex.join(["eyrie", "run", *flags]) + ("" if err.is_terminal else ' "your prompt"')


def asking(text: str) -> Text:
    return styled("? ", "bold yellow") + styled(text, "bold")


@contextmanager
def working(activity: str, measure: Callable[[], str] | None = None) -> Iterator[None]:
    """Shows a spinner if the block takes a while. `measure` says, from a thread, how far the work has come.

    Without a terminal there is no spinner, and the measure is printed every few seconds.
    """
    has_ended, spins = threading.Event(), err.takes_escape_codes

    def report() -> None:
        for mark in cycle(SPINNER):
            if has_ended.wait(_SPIN_SECONDS if spins else _LOGGED_PROGRESS_SECONDS):
                return
            text = f"{activity}: {measure()}" if measure else activity
            err.has_spinner = spins
            err.print(styled(f"{mark} {text}" if spins else text, "dim"), end="" if spins else "\n")

    if not spins and (not measure or wants_json()):
        has_ended.set()
    thread = threading.Thread(target=report, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
        err.print(end="")
        err.has_spinner = False


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("json"))


def as_json(value: object, indent: int | None = None) -> str:
    must_escape = not (out.file.encoding or "utf").lower().startswith("utf")
    text = json.dumps(
        value,
        indent=indent,
        ensure_ascii=must_escape,
        default=lambda data: binascii.b2a_base64(data)[:-1].decode(),
    )
    return re.sub(_OBEYED, _json_escape, text)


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
    room = max(out.width - width - len(_GAP), _COLUMN_CHARS_MIN) if out.is_terminal else sys.maxsize
    for name, content in fields.items():
        for index, line in enumerate(_as_text(content).lines(room) if content else []):
            out.print(styled(("" if index else name).ljust(width), "dim") + _GAP + line)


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
    widths = dict(
        enumerate(max(_width(cell.plain) for cell in column) for column in zip(*lines, strict=True))
    )
    room = console.width + len(_GAP) if console.is_terminal else sys.maxsize
    for index in reversed(range(len(headers))):
        needed = sum(min(width, _COLUMN_CHARS_WANTED) + len(_GAP) for width in widths.values())
        if needed > room and headers[index].endswith("?"):
            del widths[index]
    while sum(widths.values()) + len(_GAP) * len(widths) > room and max(widths.values()) > _COLUMN_CHARS_MIN:
        widths[max(widths, key=widths.__getitem__)] -= 1
    console.print(*(_in_columns(line, widths) for line in lines))


def _in_columns(cells: list[Text], widths: dict[int, int]) -> Text:
    pieces = []
    for index, width in widths.items():
        cell = cells[index].cut(width)
        pieces += [*cell.pieces, (" " * (width - _width(cell.plain)) + _GAP, "")]
    row = Text(pieces)
    return row.part(0, len(row.plain.rstrip()))


def _as_text(cell: Cell) -> Text:
    return styled(cell) if isinstance(cell, str) else cell


def _on_one_line(cell: Cell) -> Text:
    return Text((text.replace("\n", " ").replace("\t", " "), style) for text, style in _as_text(cell).pieces)


def short(entity_id: str) -> str:
    return entity_id[:_SHORT_ID_CHARS]


def status(name: str) -> Text:
    return styled(name, _STATUS_STYLES.get(name, ""))


def short_path(path: str) -> str:
    home = os.path.expanduser("~").rstrip(os.sep)
    is_inside = home and os.path.normcase(path + os.sep).startswith(os.path.normcase(home + os.sep))
    return "~" + path[len(home) :] if is_inside else path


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
    from rich import filesize

    return filesize.decimal(byte_count)
