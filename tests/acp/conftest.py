import pytest_trio

from tests.acp.editor import open_editor


@pytest_trio.trio_fixture
async def editor(eyrie_kit):
    """Offers no capability, and has a new session open."""
    async with open_editor(eyrie_kit) as editor:
        await editor.new()
        yield editor
