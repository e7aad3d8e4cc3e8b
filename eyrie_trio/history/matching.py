"""Finding a query in texts, a piece at a time. Some scripts take far longer to fold than ASCII does."""

import unicodedata
from bisect import bisect_left
from typing import Final

from eyrie_trio.concurrency import give_way
from eyrie_trio.protocol.limits import KIB
from eyrie_trio.store.search.parts import fold

_CONTEXT_CHARS: Final = 60
_PIECE_CHARS: Final = KIB
_ACCENTS_MAX: Final = 32
_STEP_CHARS: Final = 16 * KIB
_ASCII_DISCOUNT: Final = 32


class Matcher:
    def __init__(self, query: str) -> None:
        self.needle = fold(query)
        self._chars_in_step = 0

    async def snippet(self, text: str) -> str | None:
        """The first match as it was written, with its surroundings on one line."""
        cuts, folded_cuts, window = [0], [0], ""
        while cuts[-1] < len(text):
            if self._chars_in_step >= _STEP_CHARS:
                self._chars_in_step = 0
                await give_way()
            cuts.append(_cut_near(text, cuts[-1] + _PIECE_CHARS))
            folded = self._fold(text[cuts[-2] : cuts[-1]])
            folded_cuts.append(folded_cuts[-1] + len(folded))
            window = window[-len(self.needle) :] + folded
            if (place := window.find(self.needle)) >= 0:
                place += folded_cuts[-1] - len(window)
                start = self._unfolded(text, cuts, folded_cuts, place + 1) - 1
                return _quote(text, start, self._unfolded(text, cuts, folded_cuts, place + len(self.needle)))
        return None

    def _unfolded(self, text: str, cuts: list[int], folded_cuts: list[int], folded_length: int) -> int:
        """How much of `text` it takes to fold to that length."""
        number = bisect_left(folded_cuts, folded_length) - 1
        piece, length = text[cuts[number] : cuts[number + 1]], folded_length - folded_cuts[number]
        # Some letters fold to several, as ß does to ss, and a letter and its accent fold to one.
        is_as_long = folded_cuts[number + 1] - folded_cuts[number] == len(piece)
        if not (is_as_long and unicodedata.is_normalized("NFC", piece)):
            length = bisect_left(range(len(piece)), length, key=lambda end: len(self._fold(piece[:end])))
        return cuts[number] + length

    def _fold(self, text: str) -> str:
        self._chars_in_step += len(text) // _ASCII_DISCOUNT if text.isascii() else len(text)
        return fold(text)


def _cut_near(text: str, place: int) -> int:
    """Pieces fold as the whole does if none begins with an accent, or inside a Korean syllable."""
    for cut, char in enumerate(text[place : place + _ACCENTS_MAX], place):
        if not (unicodedata.category(char).startswith("M") or "\u1160" <= char <= "\u11ff"):
            return cut
    return min(place + _ACCENTS_MAX, len(text))


def _quote(text: str, start: int, end: int) -> str:
    # The dots stand for the match, so that a space next to it is kept.
    before = " ".join(f"{text[max(0, start - _CONTEXT_CHARS) : start]}.".split())[:-1]
    after = " ".join(f".{text[end : end + _CONTEXT_CHARS]}".split())[1:]
    opening = "…" if start > _CONTEXT_CHARS else ""
    ending = "…" if end + _CONTEXT_CHARS < len(text) else ""
    return f"{opening}{before}{text[start:end]}{after}{ending}"
