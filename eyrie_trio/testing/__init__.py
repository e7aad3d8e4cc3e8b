"""The real daemon in memory, with a scripted agent, on Trio's virtual clock: no thread and no subprocess.

Put `pytest_plugins = ["eyrie_trio.testing"]` in `conftest.py` to get the `eyrie_kit` fixture.

PYTEST_DONT_REWRITE: or pytest would warn when a test imports this before naming it as a plugin.
"""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import pytest
import pytest_trio
import trio
from trio.abc import Clock
from trio.testing import MockClock

from eyrie_trio.testing.kit import Kit, SyncKit, open_kit, open_kit_sync
from eyrie_trio.testing.steps import (
    Ask,
    Background,
    CallTool,
    Crash,
    Fail,
    Hang,
    Limit,
    Output,
    Question,
    Say,
    Tool,
    Wait,
)

__all__ = [
    "Ask",
    "Background",
    "CallTool",
    "Crash",
    "Fail",
    "Hang",
    "Kit",
    "Limit",
    "Output",
    "Question",
    "Say",
    "SyncKit",
    "Tool",
    "Wait",
    "eyrie_kit",
    "open_kit",
    "open_kit_sync",
]

_NEEDS_TRIO = (
    "The eyrie_kit fixture runs on Trio's virtual clock, and this test does not run under pytest-trio. "
    "Under asyncio, write `async with open_kit(tmp_path) as kit:` in the test. "
    "In a plain test, write `with open_kit_sync(tmp_path) as kit:`. Both are in eyrie_trio.testing."
)


@pytest.fixture
def _eyrie_clock(request: pytest.FixtureRequest) -> None:
    """Gives the test a virtual clock unless it names its own. pytest-trio ignores a fixture's clock."""
    is_async = inspect.iscoroutinefunction(request.function) or hasattr(request.function, "hypothesis")
    if not is_async or request.node.get_closest_marker("asyncio"):
        pytest.fail(_NEEDS_TRIO, pytrace=False)

    def run(test: Callable[[], Awaitable[object]], clock: Clock | None, **options: Any) -> object:
        return trio.run(test, clock=clock or MockClock(autojump_threshold=0), **options)

    request.node.add_marker(pytest.mark.trio(run=run), append=False)


@pytest_trio.trio_fixture  # type: ignore[untyped-decorator]  # pytest-trio has no types.
async def eyrie_kit(_eyrie_clock: None, tmp_path: Path) -> AsyncIterator[Kit]:
    async with open_kit(tmp_path) as kit:
        yield kit
