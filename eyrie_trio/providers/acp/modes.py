"""Which of an unknown agent's modes asks, and what the user is told about a mode.

ACP gives modes no meaning, and an id may be any text, such as a URL. Only their words can tell.
"""

import re
from collections.abc import Mapping
from typing import Final

from eyrie_trio.protocol.events import Notice

_LOOSE_NAME: Final = re.compile("auto|yolo|bypass|full|accept|danger|write|smart|dont.?ask")
_LOOSE_DESCRIPTION: Final = re.compile(
    r"automatic|\b(without|never|no|skips?|only) (\w+ )?(ask|approv|permi|prompt)"
)
_ASKING: Final = re.compile(r"^(default|manual|ask\s*$)|approv|permission|confirm|\basks? (before|for|first)")
_STRICTNESS: Final = {"full": 0, "acceptEdits": 1, "ask": 2, "plan": 3}


def word_of(mode_id: str) -> str:
    return re.split("[#/]", mode_id.rstrip("/"))[-1].lower()


def likeliest_to_ask(descriptions: Mapping[str, str]) -> str:
    """Of equals the first wins, which is to be the one that the agent starts in."""

    def doubt(mode_id: str) -> tuple[bool, bool]:
        word, description = word_of(mode_id), descriptions[mode_id].lower()
        if word.startswith("permission-profile"):  # The user's own rules, whatever they named them.
            return False, False
        is_loose = bool(_LOOSE_NAME.search(word) or _LOOSE_DESCRIPTION.search(description))
        return is_loose, is_loose or not _ASKING.search(f"{word} {description}")

    return min(descriptions, key=doubt, default="")


def may_be_stricter(mode: str, than: str) -> bool:
    """An agent's own mode may be anything."""
    return mode != than and _STRICTNESS.get(mode, 2.5) > _STRICTNESS.get(than, -1)


def unverified(agent_name: str, mode: str, agent_mode: str | None) -> Notice:
    how = f"It is in its mode {agent_mode!r}" if agent_mode else "It has no modes"
    text = f"{agent_name} may act without asking. {how}, and decides for itself what needs approval."
    if mode == "acceptEdits":
        text += " Edits that it asks about are allowed, whichever of its rules asked."
    return Notice("warning", "mode.unverified", text)


def unenforced(agent_name: str, mode: str) -> Notice:
    text = (
        f"{agent_name} never asks for approval, so the mode {mode!r} does not restrain it. "
        "It edits files and runs commands as it sees fit."
    )
    return Notice("warning", "mode.unverified", text)


def deferred(agent_name: str, mode: str) -> Notice:
    text = (
        f"{agent_name} may keep its old mode until the next turn. To be in {mode!r} now, interrupt this one."
    )
    return Notice("warning", "mode.deferred", text)


def overriding(agent_name: str) -> Notice:
    text = (
        f"Full access allows all that {agent_name} asks, even where a rule in its own settings says to ask."
    )
    return Notice("info", "mode.overrides", text)


def limited(agent_name: str) -> Notice:
    text = f"Edits are accepted, but not those about which a rule in {agent_name}'s own settings says to ask."
    return Notice("info", "mode.limited", text)
