"""The commands of a conversation. Any other line that starts with a slash is the agent's to read."""

from typing import Final

from eyrie_trio.cli.output import styled
from eyrie_trio.cli.screen import Screen
from eyrie_trio.cli.settings import describe_agent, update_session
from eyrie_trio.client import Client

OWN_COMMANDS: Final = {
    "/mode": "Show or change what the agent may do without asking",
    "/model": "Show or change the model",
    "/set": "Show the other settings, or change one: /set effort high",
    "/help": "Show the keys and commands",
    "/exit": "Leave",
}
_KEYS: Final = {
    "Enter": "Send. During a turn, queue",
    "Alt-Enter": "Add a line. So does \\ before Enter",
    "Up, Ctrl-R": "Go through and search this directory's earlier prompts",
    "Ctrl-X Ctrl-E": "Write in $EDITOR",
    "Ctrl-C": "Stop the turn, or else clear the line",
    "Ctrl-D": "Leave. A turn goes on, and `eyrie run -c` takes it up",
}


class SlashCommands:
    def __init__(self, eyrie: Client, session_id: str, screen: Screen) -> None:
        self._eyrie = eyrie
        self._session_id = session_id
        self._screen = screen

    async def learn(self) -> dict[str, str]:
        """Every command with its description, the agent's own too."""
        offered = await self._eyrie.session.options(self._session_id)
        agents = {f"/{each['name']}": " ".join(each["description"].split()) for each in offered["commands"]}
        return dict.fromkeys(OWN_COMMANDS, "") | agents | OWN_COMMANDS

    async def run(self, line: str) -> bool:
        """Whether the line was one of ours."""
        match line.split(maxsplit=2):
            case ["/help"]:
                rows = (_KEYS | OWN_COMMANDS).items()
                self._screen.block(*(styled(f"{name:15}", "bold") + styled(text) for name, text in rows))
            case ["/mode" | "/model" | "/set" as command]:
                await self._show_choices(command[1:])
            case ["/mode", mode]:
                await self._change(session_config={"mode": mode})
            case ["/model", model]:
                await self._change(model=model)
            case ["/set", setting, *value]:
                name, _, given = setting.partition("=")
                await self._change(session_config={name: " ".join([given, *value]).strip()})
            case _:
                return False
        return True

    async def _change(self, **options: object) -> None:
        session = await update_session(self._eyrie, await self._eyrie.session.get(self._session_id), options)
        self._screen.block(styled(f"Now {describe_agent(session)}.", "dim"))

    async def _show_choices(self, command: str) -> None:
        session = await self._eyrie.session.get(self._session_id)
        offered = await self._eyrie.session.options(self._session_id)
        choices = {"/model": [model["id"] for model in offered["models"]]}
        for field in offered["sessionConfig"]:
            values = [choice["value"] for choice in field.get("choices", [])]
            name = "/mode" if field["id"] == "mode" else f"/set {field['id']}"
            choices[name] = values or (["true", "false"] if field["type"] == "boolean" else [])
        lines = [
            styled(name, "bold") + styled(f" {' | '.join(values) or 'VALUE'}")
            for name, values in choices.items()
            if name.split()[0] == f"/{command}"
        ]
        self._screen.block(
            styled(f"Now {describe_agent(session)}.", "dim"), *lines or [styled("There are no others.")]
        )
