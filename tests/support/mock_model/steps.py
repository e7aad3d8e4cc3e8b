"""The steps that a model's reply is made of, whichever API it is sent in."""

from dataclasses import dataclass, field
from pathlib import Path

DEFAULT_TEXT = "OK."


class Say:
    """Stream one message, chunk by chunk. A `Wait` or a `Cut` may stand between the chunks.

    With `hang`, the message stays open until the agent hangs up.
    """

    def __init__(self, *chunks, hang=False):
        self.chunks = (*chunks, Wait(None)) if hang else chunks


class Think:
    """Stream reasoning, as `Say` streams a message. Agents expect a message or a tool call after it."""

    def __init__(self, *chunks, hang=False):
        self.chunks = Say(*chunks, hang=hang).chunks


@dataclass(frozen=True)
class Write:
    """Create a file with the agent's own tool. A relative path starts at the sandbox's work directory.

    Codex writes whole lines, so end `text` with a newline to get the same file from every agent.
    """

    path: str | Path
    text: str


@dataclass(frozen=True)
class Run:
    """Run a shell command with the agent's own tool."""

    command: str


@dataclass(frozen=True)
class Call:
    """Call a tool by the agent's name for it, as in "mcp__SERVER__TOOL".

    For Codex's free-form tools, `arguments` is a string. On gpt-5.5, write "NAMESPACE.TOOL" for a tool that
    the request does not list, as in "multi_agent_v1.spawn_agent" or "mcp__SERVER.TOOL".
    """

    tool: str
    arguments: dict | str = field(default_factory=dict)


class Parallel:
    """Make several `Write`, `Run` or `Call` steps at once."""

    def __init__(self, *calls):
        self.calls = calls


@dataclass(frozen=True)
class Fail:
    """Answer with an HTTP error: always, or only the first `times` that this reply is asked for.

    `kind` replaces the error's type and code, as in "usage_limit_reached".
    """

    status: int
    message: str = "The mock model failed on purpose."
    times: int | None = None
    kind: str | None = None


@dataclass(frozen=True)
class Cut:
    """Drop the connection, the first `times` that this reply is asked for (None: always)."""

    times: int | None = 1


@dataclass(frozen=True)
class Wait:
    """Send nothing until the file `gate` exists (None: until the agent hangs up)."""

    gate: str | Path | None


@dataclass(frozen=True)
class Headers:
    """Send these HTTP headers with the rest of the reply, as for usage limits. It comes first."""

    values: dict


@dataclass(frozen=True)
class Refuse:
    """End the reply as the API does when it declines to go on. Only Anthropic's API has this."""

    explanation: str
