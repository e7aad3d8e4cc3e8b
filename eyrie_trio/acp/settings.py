"""A session's model, mode, other settings, commands and title, as ACP describes them."""

from typing import Final, NamedTuple

from eyrie_trio.acp.editor import Fields
from eyrie_trio.protocol.errors import invalid
from eyrie_trio.protocol.shapes import ConfigChoice, ConfigField, ConfigValue, Session, SessionOptions

_UNSET: Final = ConfigChoice(value="default", name="Default")
_SWITCH: Final = [ConfigChoice(value="true", name="On"), ConfigChoice(value="false", name="Off")]
_CATEGORIES: Final = {"mode": "mode", "model": "model", "effort": "thought_level"}


class EditorSettings(NamedTuple):
    session: Session
    options: SessionOptions

    def describe(self) -> Fields:
        """Both forms: `modes` is for editors that are older than `configOptions`."""
        options = self.config_options()
        described: Fields = {"configOptions": options}
        if mode := next((option for option in options if option["id"] == "mode"), None):
            modes = [{"id": choice["value"], "name": choice["name"]} for choice in mode["options"]]
            described["modes"] = {"currentModeId": mode["currentValue"], "availableModes": modes}
        return described

    def config_options(self) -> list[Fields]:
        """Every one is a list of choices, which all editors can show. Free-text settings are left out."""
        values = {**self.session["sessionConfig"], "model": self.session.get("model")}
        return [
            _select(field, values.get(field["id"]))
            for field in self._settable()
            if field.get("choices") or field["type"] == "boolean"
        ]

    def change_for(self, config_id: str, value: ConfigValue) -> Fields:
        """The parameters of `session.update` that give the option this value."""
        field = next((field for field in self._settable() if field["id"] == config_id), None)
        if field is None:
            raise invalid("configId", f"must be one of {', '.join(it['id'] for it in self.config_options())}")
        if value == _UNSET["value"] and not _is_among(value, field.get("choices", [])):
            return self._unsetting(config_id)
        if config_id == "model":
            return {"model": value}
        if field["type"] == "boolean" and value in ("true", "false"):
            value = value == "true"
        return {"sessionConfig": {config_id: value}}

    def announcements(self) -> list[Fields]:
        """The updates that would bring an editor up to date. Only those that changed need be sent."""
        described = self.describe()
        commands = [
            {"name": command["name"], "description": command["description"]}
            | ({"input": {"hint": command["hint"]}} if command.get("hint") else {})
            for command in self.options["commands"]
        ]
        updates = [
            {"sessionUpdate": "config_option_update", "configOptions": described["configOptions"]},
            {"sessionUpdate": "available_commands_update", "availableCommands": commands},
        ]
        if title := self.session.get("title"):
            updates.append({"sessionUpdate": "session_info_update", "title": title})
        if modes := described.get("modes"):
            updates.append({"sessionUpdate": "current_mode_update", "currentModeId": modes["currentModeId"]})
        return updates

    def _unsetting(self, config_id: str) -> Fields:
        if config_id == "model":
            return {"clear": ["model"]}
        others = {name: value for name, value in self.session["sessionConfig"].items() if name != config_id}
        return {"clear": ["sessionConfig"], "sessionConfig": others}

    def _settable(self) -> list[ConfigField]:
        models = self.options["models"]
        choices = [ConfigChoice(value=model["id"], name=model["name"]) for model in models]
        field = ConfigField(id="model", name="Model", type="select", choices=choices)
        if default := next((model["id"] for model in models if model.get("default")), None):
            field["default"] = default
        return [*self.options["sessionConfig"], field]


def _select(field: ConfigField, value: ConfigValue | None) -> Fields:
    value = field.get("default") if value is None else value
    if field["type"] == "boolean":
        current, choices = "true" if value else "false", _SWITCH
    else:
        current, choices = _UNSET["value"] if value is None else str(value), field["choices"]
        if "default" not in field and not _is_among(_UNSET["value"], choices):
            choices = [_UNSET, *choices]
        if not _is_among(current, choices):
            choices = [ConfigChoice(value=current, name=current), *choices]
    return {
        "type": "select",
        "id": field["id"],
        "name": field["name"],
        "category": _CATEGORIES.get(field["id"], "model_config"),
        "currentValue": current,
        "options": choices,
    }


def _is_among(value: ConfigValue, choices: list[ConfigChoice]) -> bool:
    return any(choice["value"] == value for choice in choices)
