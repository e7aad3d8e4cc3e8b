"""Changed files and their diffs, for a person or a script."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from rich.text import Text

from eyrie_trio.cli import output
from eyrie_trio.cli.output import styled
from eyrie_trio.protocol.shapes import Diff, FileChange

DIFF_STYLES: Final = {"+": "green", "-": "red", "@": "cyan"}

_MARKS: Final = {"add": ("A", "green"), "update": ("M", "yellow"), "delete": ("D", "red")}
_NAMED_MAX: Final = 3


def summary(files: Sequence[FileChange]) -> Text:
    """One line, such as `Changed 2 files (+5 -1): a.py, b.py`."""
    names = [_near(file["path"]) for file in files[:_NAMED_MAX]] + ["…"] * (len(files) > _NAMED_MAX)
    opening = styled(f"Changed {output.counted(len(files), 'file')} (", "dim")
    return Text.assemble(opening, _counts(files), styled(f"): {', '.join(names)}", "dim"))


def print_changes(files: Sequence[FileChange]) -> None:
    for file in files:
        counts = _counts([file]) if "added" in file else styled("binary", "dim")
        mark = styled(*_MARKS.get(file["kind"], ("?", "")))
        output.say(output.out, mark, _near(file["path"]), counts, between="  ")


def print_diffs(diffs: Sequence[Diff], *, if_empty: str) -> None:
    if output.wants_json():
        output.print_json(diffs)
    elif not diffs:
        output.hint(if_empty)
    else:
        for diff in diffs:
            _print_diff(diff)


def _print_diff(diff: Diff) -> None:
    text = diff["unified"]
    if not text.startswith(("---", "Binary")):  # Nothing else would name the file.
        remark = ", too large to show" if diff.get("truncated") else ""
        text = f"{diff['path']}: {diff['kind']}{remark}\n{text}"
    text = output.visible(text.removesuffix("\n"))
    if output.out.is_terminal:
        lines = (Text(line, DIFF_STYLES.get(line[:1], "")) for line in text.split("\n"))
        output.out.print(Text("\n").join(lines), soft_wrap=True)
    else:
        print(text, flush=True)  # With its tabs.


def _counts(files: Sequence[FileChange]) -> Text:
    added, removed = (
        sum(file.get("added", 0) for file in files),
        sum(file.get("removed", 0) for file in files),
    )
    return Text.assemble((f"+{added:,}", "green"), " ", (f"-{removed:,}", "red"))


def _near(path: str) -> str:
    with suppress(ValueError, FileNotFoundError):
        return str(Path(path).relative_to(Path.cwd())).replace("\n", "␊")
    return output.short_path(path).replace("\n", "␊")
