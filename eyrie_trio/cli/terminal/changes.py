"""Changed files and their diffs, for a person or a script."""

import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from eyrie_trio.cli.errors import Exit
from eyrie_trio.cli.terminal import output
from eyrie_trio.cli.terminal.output import Text, joined, styled
from eyrie_trio.protocol.limits import CHANGED_FILES_MAX
from eyrie_trio.protocol.shapes import Diff, Event, FileChange

DIFF_STYLES: Final = {"+": "green", "-": "red", "@": "cyan"}

_MARKS: Final = {"add": ("A", "green"), "update": ("M", "yellow"), "delete": ("D", "red")}
_NAMED_MAX: Final = 3
_UNCOVERED: Final = "changed, but there is no earlier copy, so no diff and no undo"


def summary(event: Event) -> Text:
    """Sums up a `files.changed`, as in `Changed 2 files (+5 -1): a.py, b.py`."""
    lines = []
    if files := event["files"]:
        number = counted_files(files, is_truncated=event.get("truncated", False))
        names = styled(f"): {_some_of([file['path'] for file in files])}", "dim")
        lines.append(styled(f"Changed {number} (", "dim") + _counts(files) + names)
    if uncovered := event.get("uncovered"):
        lines.append(styled(f"! {_some_of(uncovered)}: {_UNCOVERED}.", "yellow"))
    return joined(lines, "\n")


def counted_files(files: Sequence[FileChange], *, is_truncated: bool) -> str:
    """Counts the files, with "over" if this list was cut. `is_truncated` may be about another list."""
    return "over " * (is_truncated and len(files) >= CHANGED_FILES_MAX) + output.counted(len(files), "file")


def _some_of(paths: Sequence[str]) -> str:
    return ", ".join([*map(_shown_path, paths[:_NAMED_MAX]), *["…"] * (len(paths) > _NAMED_MAX)])


def print_changes(files: Sequence[FileChange]) -> None:
    for file in files:
        counts = _counts([file]) if "added" in file else styled("binary or large", "dim")
        mark = styled(*_MARKS.get(file["kind"], ("?", "")))
        output.say(output.out, mark, _shown_path(file["path"]), counts, between="  ")


def warn_of(path: str, remark: str) -> None:
    output.warn(f"{_shown_path(path)}: {remark}")


@output.paged()
def print_diffs(
    diffs: Sequence[Diff],
    *,
    if_empty: str,
    uncovered: Sequence[str] = (),
    as_list: bool = False,
) -> Exit:
    """In a pipe this prints a patch for `git apply`, and fails if the patch lacks some of the changes."""
    is_patch = not (as_list or output.wants_json() or output.out.is_terminal or output.out.takes_styles)
    if output.wants_json():
        output.print_json([*map(_as_change, diffs)] if as_list else diffs)
    elif not diffs and not uncovered:
        output.hint(if_empty)
    elif as_list:
        print_changes([*map(_as_change, diffs)])
    else:
        for diff in diffs:
            _print_diff(diff, is_patch=is_patch)
    for path in uncovered:
        warn_of(path, f"{_UNCOVERED}.")
    if is_full := any(diff.get("hasMore") for diff in diffs):
        output.warn(f"A diff stops at {len(diffs):,} files. For any others, choose a folder with --path.")
    lacks_some = is_full or uncovered or any(diff.get("truncated") or diff.get("lossy") for diff in diffs)
    return Exit.FAILED if is_patch and lacks_some else Exit.OK


def _print_diff(diff: Diff, *, is_patch: bool) -> None:
    if diff.get("truncated"):
        warn_of(diff["path"], "left out, because it or the whole diff is too large.")
    elif not is_patch:
        lines = output.visible(diff["unified"].removesuffix("\n")).split("\n")
        output.out.print(*(styled(line, DIFF_STYLES.get(line[:1], "")) for line in lines))
    elif diff.get("lossy"):
        warn_of(diff["path"], "left out of the patch, because it is binary or not UTF-8.")
    else:
        sys.stdout.buffer.write(diff["unified"].encode())  # Byte for byte, with its line endings.
        sys.stdout.buffer.flush()


def _as_change(diff: Diff) -> FileChange:
    change = FileChange(path=diff["path"], kind=diff["kind"])
    patches = re.split(r"(?m)^diff --git ", diff["unified"])  # A file that became a link has two.
    hunks = "".join(patch.partition("\n@@")[2] for patch in patches)
    if hunks or not (diff.get("truncated") or diff.get("lossy")):
        change["added"], change["removed"] = hunks.count("\n+"), hunks.count("\n-")
    return change


def _counts(files: Sequence[FileChange]) -> Text:
    added = sum(file.get("added", 0) for file in files)
    removed = sum(file.get("removed", 0) for file in files)
    return styled(f"+{added:,}", "green") + " " + styled(f"-{removed:,}", "red")


def _shown_path(path: str) -> str:
    with suppress(ValueError, FileNotFoundError):
        return str(Path(path).relative_to(Path.cwd())).replace("\n", "␊")
    return output.short_path(path).replace("\n", "␊")
