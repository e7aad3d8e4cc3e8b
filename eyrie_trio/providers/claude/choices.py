"""The model, the effort and the title: the session chooses them, and a slash command may change them.

Claude Code does not announce most such changes, so it is asked once the command has run.
"""

import re
from collections.abc import Sequence
from typing import Any, Final

from eyrie_trio.protocol.events import Body, SessionUpdated
from eyrie_trio.protocol.signals import Remember
from eyrie_trio.providers.claude.control import Control
from eyrie_trio.providers.common.jsonrpc import fields_of, string_of

ULTRACODE: Final = "ultracode"
"""A setting that `/effort` turns on beside the level. The session has no field for it."""

_RENAMED: Final = re.compile(r"Session renamed to: (.+)")


class Choices:
    def __init__(self, control: Control) -> None:
        # As the session has them. None leaves it to the user's own settings.
        self.model: str | None = None
        self.effort: str | None = None
        self.aliases: dict[str, str] = {}  # The ids of the listed models, by what they resolve to.
        self.command: list[str] = []  # The words of the one that the open run has given.
        self._control = control
        self._applied: dict[str, Any] = {}

    def settle(self, settings: dict[str, Any]) -> None:
        """Takes the reply to `get_settings` as what the session's choices come to."""
        self._applied = dict(fields_of(settings.get("applied")))

    def observe_model(self, model: object, *, is_default: bool = False) -> list[Body]:
        known, model = self._applied.get("model"), string_of(model)
        self._applied["model"] = model or known
        if not model or known in (None, model):
            return []
        self.model = "default" if is_default else self.aliases.get(model, model)
        return [SessionUpdated(model=self.model)]

    def hear_result(self, result: dict[str, Any]) -> list[Body]:
        is_local = self.command and "terminal_reason" not in result
        renamed = _RENAMED.match(str(result.get("result"))) if is_local else None
        return [SessionUpdated(title=renamed[1], renamed=True)] if renamed else []

    def before_ending(self, last: list[Body]) -> list[Body]:
        """Holds back the end of a command's run, so that what it changed is there for the next."""
        command, self.command = self.command, []
        if not command:
            return last
        self._control.ask("get_settings", then=lambda settings, _: self.changes(settings, command) + last)
        return []

    def changes(self, settings: dict[str, Any], command: Sequence[str] = ()) -> list[Body]:
        applied = fields_of(settings.get("applied"))
        news = self.observe_model(applied.get("model"), is_default=command == ["/model", "default"])
        effort = string_of(applied.get("effort")) or None
        # Another model may come with another default, which is not a choice.
        is_chosen = command == ["/effort", effort] or (
            not news and effort != self._applied.get("effort", effort)
        )
        if effort and is_chosen and effort != self.effort:
            self.effort = effort
            news.append(SessionUpdated(session_config={"effort": effort}))
        if (is_on := applied.get(ULTRACODE)) != self._applied.get(ULTRACODE, is_on):
            news.append(Remember(ULTRACODE, is_on or None))
        self.settle(settings)
        return news
