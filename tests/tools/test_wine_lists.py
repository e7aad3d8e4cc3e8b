"""The lists that choose tests name real ones, so that a move or a rename cannot drop a test from a run."""

import re
from fnmatch import fnmatchcase
from itertools import chain

from tests.support.agents import CHECKOUT
from tests.windows.listed import HOST_DEPENDENT, LISTED

TESTS = CHECKOUT / "tests"


def test_each_pattern_for_wine_matches_a_test():
    names = []
    for path in TESTS.rglob("test_*.py"):
        file = path.relative_to(TESTS).as_posix()
        names += [file, *(f"{file}::{name}" for name in re.findall(r"def (test_\w+)", path.read_text()))]

    for pattern in chain(HOST_DEPENDENT, *LISTED.values()):
        without_parameters = re.sub(r"\?\w+\?$", "", pattern)
        assert any(fnmatchcase(name, without_parameters) for name in names), pattern
