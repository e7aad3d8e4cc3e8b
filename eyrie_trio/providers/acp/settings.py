"""An agent's modes, models, options and commands: what it offers, and the requests that change them."""

import re
from collections.abc import Generator, Iterator, Mapping
from typing import Final, NamedTuple

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Body, Notice, SessionUpdated
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers.acp.outgoing import unsupported
from eyrie_trio.providers.acp.profile import Profile
from eyrie_trio.providers.common.jsonrpc import Fields, string_of
from eyrie_trio.providers.contract import COMMON_MODES, MODE_NAMES, choices_of, mode_field, slash_command

_LOOSE_NAME: Final = re.compile("auto|yolo|bypass|full|accept|danger|write|smart|dont.?ask")
_LOOSE_DESCRIPTION: Final = re.compile(
    r"automatic|\b(without|never|no|skips?|only) (\w+ )?(ask|approv|permi|prompt)"
)
_ASKING: Final = re.compile(r"^(default|manual|ask\s*$)|approv|permission|confirm|\basks? (before|for|first)")
_STRICTNESS: Final = {"full": 0, "acceptEdits": 1, "ask": 2, "plan": 3}
_PLAN: Final = "plan"


class Change(NamedTuple):
    """A request that gives one setting a value."""

    setting: "Setting"
    value: shapes.ConfigValue
    method: str
    params: Fields


class Setting:
    """A config option, or the older `modes` or `models`, for which `option_id` is None."""

    def __init__(
        self, name: str, value: shapes.ConfigValue, choices: dict[str, Fields], option_id: str | None = None
    ) -> None:
        self.name = name
        self.value = value
        self.choices = {value: str(choice["name"]) for value, choice in choices.items()}
        self.descriptions = {value: str(choice.get("description") or "") for value, choice in choices.items()}
        self.option_id = option_id
        self.is_known = True

    def change(self, value: shapes.ConfigValue) -> Change:
        if self.option_id is None:
            return Change(self, value, f"session/set_{self.name}", {f"{self.name}Id": value})
        params: Fields = {"configId": self.option_id, "value": value}
        if isinstance(value, bool):
            params["type"] = "boolean"
        return Change(self, value, "session/set_config_option", params)


class AgentSettings:
    """The agent's settings as it last described them. `mode` is the session's mode, in our terms."""

    def __init__(self, agent_name: str, profile: Profile, mode: str) -> None:
        self.mode = mode
        self.commands: list[shapes.SlashCommand] | None = None
        self._name = agent_name
        self._profile = profile
        self._settings: dict[str, Setting] = {}
        self._defaults: dict[str, shapes.ConfigValue] = {}
        self._context_limits: dict[shapes.ConfigValue, int] = {}
        self._chosen_keys: set[str] = set()
        self._unlogged: list[Body] = []
        self._warned_mode: str | None = None
        self._is_applying = True  # Changes are not logged until the session's settings have been applied.

    def on_opened(self, result: Fields) -> None:
        if offered := result.get("modes"):
            choices = {mode["id"]: mode for mode in offered["availableModes"]}
            self._learn("mode", Setting("mode", offered["currentModeId"], choices))
        if models := result.get("models"):
            choices = {model["modelId"]: model for model in models["availableModels"]}
            self._learn("model", Setting("model", models["currentModelId"], choices))
            for model in models["availableModels"]:
                if limit := (model.get("_meta") or {}).get("contextLimit"):
                    self._context_limits[model["modelId"]] = limit
        self.on_options(result.get("configOptions") or [])

    def on_offered_before(self, offer: Fields) -> None:
        """Restores the options that the conversation began with. Their values are unknown, so each is set."""
        self.on_opened(offer)
        for setting in self._settings.values():
            setting.is_known = False

    def on_options(self, options: list[Fields]) -> list[Body]:
        mode, model, offered = self._value("mode"), self._value("model"), self.options()
        before = {key: self._value(key) for key in self._settings if key not in ("mode", "model")}
        if options:
            self._settings = {key: old for key, old in self._settings.items() if old.option_id is None}
        for key, option in _by_key(options).items():
            self._learn(key, Setting(option["name"], option["currentValue"], _choices(option), option["id"]))
        bodies: list[Body] = [SessionUpdated(options_changed=True)] if self.options() != offered else []
        if self._value("mode") != mode:
            bodies += self.on_mode(str(self._value("mode")))
        if self._is_applying:
            return bodies
        if self._value("model") != model:  # Other changes follow from the model, and are not logged.
            return [*bodies, SessionUpdated(model=str(self._value("model")))]
        now = {key: setting.value for key, setting in self._settings.items()}
        if changed := {key: now[key] for key in before if now.get(key, before[key]) != before[key]}:
            self._chosen_keys.update(changed)
            bodies.append(SessionUpdated(session_config=changed))
        return bodies

    @property
    def model(self) -> str | None:
        return string_of(self._value("model")) or None

    def on_model(self, model: str) -> list[Body]:
        if "model" not in self._settings or self._value("model") == model:
            return []
        self._settings["model"].value = model
        return [] if self._is_applying else [SessionUpdated(model=model)]

    def on_mode(self, agent_mode: str) -> list[Body]:
        if "mode" in self._settings:
            self._settings["mode"].value = agent_mode
        if self._is_applying or agent_mode == self._agent_mode(self.mode):
            return []
        mode = self._profile.equivalent_modes.get(agent_mode, agent_mode)
        mode = next((ours for ours in ("ask", _PLAN) if agent_mode == self._agent_mode(ours)), mode)
        if mode == self.mode:
            return []
        self.mode = mode
        return [SessionUpdated(mode=mode)]

    def accept_edits(self) -> None:
        """Switches to `acceptEdits`, which an approval chose. It is logged with the agent's next line."""
        self.mode = "acceptEdits"
        self._unlogged = [SessionUpdated(mode=self.mode)]

    def take_unlogged(self) -> list[Body]:
        news, self._unlogged = self._unlogged, []
        return news

    def on_commands(self, commands: list[Fields]) -> list[Body]:
        shown = [it for it in commands if it["name"] not in self._profile.hidden_commands]
        usable = [slash_command(it, (it.get("input") or {}).get("hint")) for it in shown]
        before, self.commands = self.commands or [], usable
        return [SessionUpdated(options_changed=True)] if self.commands != before else []

    def on_changed(self, change: Change, result: Fields) -> list[Body]:
        change.setting.value, change.setting.is_known = change.value, True
        return self.on_options(result.get("configOptions") or [])

    def changes(self, wanted: AgentOptions) -> Generator[Change, None, None]:
        """Yields each request once the last has been answered, since a model brings options of its own."""
        mode = wanted.mode
        if mode not in self._mode_choices():
            raise unsupported(self._name, f"use the mode {mode!r}. It has {', '.join(self._mode_choices())}")
        self.mode, self._is_applying, self._unlogged = mode, True, []
        try:
            yield from self._mode_change()
            if model := wanted.model or self._defaults.get("model"):
                yield from self._change("model", model)
            chosen = {key: value for key, value in wanted.session_config.items() if key != "mode"}
            cleared = {key: self._defaults[key] for key in self._settings if key in self._chosen_keys}
            for key, value in (cleared | chosen).items():
                self._chosen_keys.add(key)
                yield from self._change(key, value)
            self._chosen_keys = set(chosen)
            yield from self._mode_change()  # Another setting may have reset it.
        finally:
            self._is_applying = False

    def unverified_mode_notices(self) -> list[Notice]:
        """Warns, once for each change of mode, if the agent is not known to ask before it acts."""
        is_restrained = self.mode in ("ask", "acceptEdits")
        if self._profile.asking_mode is not None or not is_restrained or self._warned_mode == self.mode:
            return []
        self._warned_mode, agent_mode = self.mode, self.agent_mode_name()
        how = f"It is in its mode {agent_mode!r}" if agent_mode else "It has no modes"
        text = f"{self._name} may act without asking. {how}, and decides for itself what needs approval."
        if self._profile.never_asks:
            text = f"{self._name} never asks for approval, so the mode {self.mode!r} does not restrain it."
            text += " It edits files and runs commands as it sees fit."
        elif self.mode == "acceptEdits":
            text += " Edits that it asks about are allowed, whichever of its rules asked."
        return [Notice("warning", "mode.unverified", text)]

    def agent_mode_name(self) -> str | None:
        return self._names_of("mode").get(str(self._value("mode")))

    def context_limit(self) -> int | None:
        return self._context_limits.get(self._value("model") or "")

    def options(self) -> shapes.SessionOptions:
        models = []
        for model_id, name in self._names_of("model").items():
            models.append(shapes.Model(id=model_id, name=name))
            if description := self._settings["model"].descriptions[model_id]:
                models[-1]["description"] = description
            if model_id == self._defaults["model"]:
                models[-1]["default"] = True
        mode = mode_field() | {"choices": choices_of(self._mode_choices())}
        own = [self._field(key) for key in self._settings if key not in ("mode", "model")]
        return shapes.SessionOptions(models=models, sessionConfig=[mode, *own], commands=self.commands or [])

    def _learn(self, key: str, setting: Setting) -> None:
        self._settings[key] = setting
        if self._defaults.get(key) not in setting.choices and setting.option_id and key in ("mode", "model"):
            self._defaults[key] = setting.value  # The older form may have had other ids.
        self._defaults.setdefault(key, setting.value)

    def _value(self, key: str) -> shapes.ConfigValue | None:
        return self._settings[key].value if key in self._settings else None

    def _change(self, key: str, value: shapes.ConfigValue) -> Iterator[Change]:
        if key not in self._settings:
            raise unsupported(self._name, f"set {key!r}. session.options lists its settings")
        if self._value(key) != value or not self._settings[key].is_known:
            yield self._settings[key].change(value)

    def _mode_change(self) -> Iterator[Change]:
        if "mode" in self._settings and (agent_mode := self._agent_mode(self.mode)):
            yield from self._change("mode", agent_mode)

    def _names_of(self, key: str) -> dict[str, str]:
        return self._settings[key].choices if key in self._settings else {}

    def _agent_mode(self, mode: str) -> str:
        """Returns the agent's mode for one of ours, or an empty text if it has none."""
        if mode not in COMMON_MODES:
            return mode
        offered = self._settings["mode"].descriptions if "mode" in self._settings else {}
        plans = [found for found in offered if _last_word(found) == _PLAN]
        if mode == _PLAN:
            return next(iter(plans), "")
        known = (mode == "full" and self._profile.full_mode) or self._profile.asking_mode
        if known in offered:
            return known
        in_order = [str(self._defaults.get("mode")), *offered]
        usable = {found: offered[found] for found in in_order if found in offered and found not in plans}
        return next(iter(usable), "") if mode == "full" else _likeliest_to_ask(usable)

    def _mode_choices(self) -> dict[str, str]:
        ours: dict[str, str] = {
            it: MODE_NAMES[it] for it in COMMON_MODES if it != _PLAN or self._agent_mode(it)
        }
        covered = {*COMMON_MODES, *map(self._agent_mode, ("ask", _PLAN)), *self._profile.equivalent_modes}
        return ours | {mode: name for mode, name in self._names_of("mode").items() if mode not in covered}

    def _field(self, key: str) -> shapes.ConfigField:
        setting = self._settings[key]
        field = shapes.ConfigField(id=key, name=setting.name, type="boolean", default=self._defaults[key])
        if isinstance(setting.value, bool):
            return field
        return field | {"type": "select", "choices": choices_of(setting.choices)}


def may_be_stricter(mode: str, than: str) -> bool:
    """Compares two modes. One of the agent's own may be stricter than any of ours but `plan`."""
    return mode != than and _STRICTNESS.get(mode, 2.5) > _STRICTNESS.get(than, -1)


def _likeliest_to_ask(descriptions: Mapping[str, str]) -> str:
    """Guesses from their words which mode asks, since ACP gives modes no meaning. The first wins a tie."""

    def doubt(mode_id: str) -> tuple[bool, bool]:
        word, description = _last_word(mode_id), descriptions[mode_id].lower()
        if word.startswith("permission-profile"):  # These are the user's own rules, whatever their name.
            return False, False
        is_loose = bool(_LOOSE_NAME.search(word) or _LOOSE_DESCRIPTION.search(description))
        return is_loose, is_loose or not _ASKING.search(f"{word} {description}")

    return min(descriptions, key=doubt, default="")


def _last_word(mode_id: str) -> str:
    """A mode's id may be any text, such as a URL."""
    return re.split("[#/]", mode_id.rstrip("/"))[-1].lower()


def _by_key(options: list[Fields]) -> dict[str, Fields]:
    """The first option of the category `mode` is the mode, and likewise the model. Others keep their ids."""
    usable = [option for option in options if option.get("type") in ("select", "boolean")]
    by_key = {option["id"]: option for option in usable}
    for category in ("mode", "model"):
        choices = (it for it in usable if it.get("category") == category and it["type"] == "select")
        if first := next(choices, None):
            by_key = {key: option for key, option in by_key.items() if option is not first}
            if category in by_key:  # Another option has that word for its id.
                by_key[f"agent.{category}"] = by_key[category]
            by_key[category] = first
    return by_key


def _choices(option: Fields) -> dict[str, Fields]:
    """Returns an option's choices by value. The agent may have put them in groups."""
    entries = option.get("options") or ()
    return {choice["value"]: choice for entry in entries for choice in entry.get("options", [entry])}
