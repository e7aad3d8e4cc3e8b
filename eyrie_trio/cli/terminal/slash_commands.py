"""A conversation's commands, such as `/undo`. Any other line that starts with a slash goes to the agent."""

from typing import Final

import click
from click.shell_completion import split_arg_string

from eyrie_trio.cli.commands import undo
from eyrie_trio.cli.session_options import describe_agent, update_session
from eyrie_trio.cli.terminal.line_editor import Editor
from eyrie_trio.cli.terminal.output import styled, warn
from eyrie_trio.cli.terminal.screen import Screen
from eyrie_trio.client import Client, EyrieError

_OWN_COMMANDS: Final = {
    "/diff": "Show what the last turn changed. Also /diff 3, --all, --stat",
    "/undo": "Take back the last turn, and edit its prompt. Also /undo 3",
    "/steer": "Send the rest of the line into the open turn",
    "/mode": "Show or change what the agent may do without asking",
    "/model": "Show or change the model",
    "/set": "Show the other settings, or change one: /set effort high",
    "/help": "Show the keys and commands",
    "/exit": "Leave",
}
_KEYS_HELP: Final = {
    "Enter": "Send. During a turn, queue",
    "Ctrl-S": "Send into the open turn, to steer it",
    "Esc": "Stop the turn",
    "Shift-Tab": "Change the mode",
    "@": "Name a file. Tab takes the best match",
    "Alt-Enter": "Add a line. So does \\ before Enter",
    "Up, Ctrl-R": "Go through and search this directory's earlier prompts",
    "Ctrl-X Ctrl-E": "Write in $EDITOR",
    "Ctrl-C": "Stop the turn, or else clear the line",
    "Ctrl-D": "Leave. A turn goes on, and `eyrie run -c` takes it up",
}


class SlashCommands:
    def __init__(self, eyrie: Client, session_id: str, screen: Screen, editor: Editor) -> None:
        self.default_model = ""
        self._eyrie, self._session_id = eyrie, session_id
        self._screen, self._editor = screen, editor
        editor.commands = _OWN_COMMANDS

    async def learn(self) -> None:
        """Asks for the agent's default model, and for its own commands so that Tab completes them too."""
        offered = await self._eyrie.session.options(self._session_id)
        self.default_model = next((each["id"] for each in offered["models"] if each.get("default")), "")
        agents = {f"/{each['name']}": " ".join(each["description"].split()) for each in offered["commands"]}
        self._editor.commands = _OWN_COMMANDS | agents | _OWN_COMMANDS  # Ours come first, and win.
        self._editor.refresh()

    async def run(self, line: str) -> bool:
        """Carries out the line if it is one of these commands, and returns whether it was."""
        match line.split(maxsplit=2):
            case ["/help"]:
                rows = (_KEYS_HELP | _OWN_COMMANDS).items()
                self._screen.block(*(styled(f"{name:15}", "bold") + styled(text) for name, text in rows))
            case ["/diff" | "/undo", *_]:
                await self._run_command(line)
            case ["/mode" | "/model" | "/set" as command]:
                await self._show_choices(command)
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

    async def _run_command(self, line: str) -> None:
        """Runs `eyrie diff` or `eyrie undo` on this session. An undone prompt returns to the editor."""
        self._screen.block()
        name, *words = split_arg_string(line)
        command, act = (undo.diff, undo.diff.callback) if name == "/diff" else (undo.undo, undo.take_back)
        try:
            flags = command.make_context(name, [*words, "-s", self._session_id], help_option_names=[]).params
            assert act
            run = await act(self._eyrie, **flags)
        except click.UsageError as error:
            raise EyrieError("validation.failed", error.format_message()) from None
        if isinstance(run, dict):
            page = await self._eyrie.events.list(self._session_id, after_seq=run["afterSeq"], limit=1)
            if (first := page["events"][0])["type"] == "message.user" and not first.get("automatic"):
                self._editor.give_back(first["text"])
                if any(part["type"] != "text" for part in first.get("parts", ())):
                    warn("The prompt is back without its attachments.")

    async def next_mode(self) -> None:
        """Moves to the next mode that the agent offers. A single key never leads to `full`."""
        modes = [mode for mode in (await self._choices()).get("/mode", []) if mode != "full"]
        now = str((await self._eyrie.session.get(self._session_id))["sessionConfig"].get("mode", "ask"))
        if modes:
            mode = modes[(modes.index(now) + 1) % len(modes) if now in modes else 0]
            await self._eyrie.session.update(self._session_id, session_config={"mode": mode})

    async def _change(self, **options: object) -> None:
        session = await update_session(self._eyrie, await self._eyrie.session.get(self._session_id), options)
        self._screen.block(styled(f"Now {describe_agent(session)}.", "dim"))

    async def _show_choices(self, command: str) -> None:
        lines = [
            styled(name, "bold") + styled(f" {' | '.join(values) or 'VALUE'}")
            for name, values in (await self._choices()).items()
            if name.split()[0] == command
        ]
        agent = describe_agent(await self._eyrie.session.get(self._session_id))
        self._screen.block(styled(f"Now {agent}.", "dim"), *lines or [styled("There are no others.")])

    async def _choices(self) -> dict[str, list[str]]:
        """Returns the command that changes each setting, with the values that the agent offers for it."""
        offered = await self._eyrie.session.options(self._session_id)
        choices = {"/model": [model["id"] for model in offered["models"]]}
        for field in offered["sessionConfig"]:
            values = [choice["value"] for choice in field.get("choices", [])]
            name = "/mode" if field["id"] == "mode" else f"/set {field['id']}"
            choices[name] = values or (["true", "false"] if field["type"] == "boolean" else [])
        return choices
