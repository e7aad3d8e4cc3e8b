"""One whole turn of each dialect, which `tools/bench` replays. No line is left out as noise."""

from tests.support.mock_model import Run, Say, Think, Write
from tests.support.transcripts import against

COMMAND = "for word in one two three; do sleep 0.4; echo $word; done; sleep 0.4"


async def _turn(take):
    async with take.connect(mode="full"):
        await take.turn(
            "run-1",
            [Think("The tests ", "should be ", "run first. "), Say("I will ", "run them. "), Run(COMMAND)],
            Write("notes.txt", "They pass.\n"),
            Say("All of ", "the tests ", "pass. "),
        )


@against("claude-code")
async def claude(take):
    await _turn(take)


@against("codex")
async def codex(take):
    await _turn(take)


@against("opencode")
async def acp(take):
    await _turn(take)
