"""Slash commands in prompts. One that the agent's own terminal knows never reaches the model as words."""

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.providers.contract import Agent, Prompt


def command_in(prompt: Prompt) -> tuple[str | None, str]:
    """The name after the slash that the prompt starts with, even if that is no command, and the rest."""
    text = "\n".join(part for part in prompt if isinstance(part, str)).strip()
    if not text.startswith("/"):
        return None, text
    word, *rest = text.split(maxsplit=1)
    return word[1:], "".join(rest)


async def refuse_if_terminal_only(agent: Agent, agent_name: str, prompt: Prompt) -> None:
    """What the agent lists is carried out, so a skill may have the name of a terminal's command."""
    name, _arguments = command_in(prompt)
    if name not in agent.terminal_commands:
        return
    await agent.until_options_known()
    if all(command["name"] != name for command in agent.options()["commands"]):
        raise EyrieError(
            "provider.unsupported",
            f"/{name} works only in {agent_name}'s own terminal. session.options lists the commands and "
            "settings that work here. To send it to the model as words, put other words before it.",
        )
