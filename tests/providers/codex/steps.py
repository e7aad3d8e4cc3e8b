"""Steps of the mock model that only Codex understands."""

from tests.providers.codex import mcp_server
from tests.support.mock_model import Call

MCP_STUB = {"name": "stub", "command": "python3", "args": [mcp_server.__file__], "env": {"GREETING": "hello"}}
WAIT_FOR_AGENTS = Call("wait_agent", {"timeout_ms": 30_000})


def in_background(command):
    """Run a command, and go on without waiting for it."""
    return Call("exec_command", {"cmd": command, "yield_time_ms": 250})


def once_exists(path):
    """A shell command that waits for a file."""
    return f"until [ -e {path} ]; do sleep 0.05; done"


def patch(*lines):
    return Call("apply_patch", "\n".join(["*** Begin Patch", *lines, "*** End Patch", ""]))


def spawn(brief):
    return Call("spawn_agent", {"task_name": "scout", "message": brief, "fork_turns": "none"})


def ask(*, secret=False):
    """The blocking question, which Codex offers only in plan mode."""
    options = [{"label": "Red", "description": "Use red."}, {"label": "Blue", "description": "Use blue."}]
    question = {"id": "colour", "header": "Colour", "question": "Which colour?", "options": options}
    return Call("request_user_input", {"questions": [question | {"isSecret": secret}]})
