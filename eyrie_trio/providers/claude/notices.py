"""Lines that only have something to tell the user."""

import re
from collections.abc import Callable
from typing import Any, Final

from eyrie_trio.protocol.events import Body, Notice

Line = dict[str, Any]

_DROPPED: Final = re.compile(r"\[(Image could not .*)\]", re.DOTALL)


def _retry(line: Line) -> list[Body]:
    """A bad key is retried too, ten times over some minutes, and would look like a hang."""
    status = line.get("error_status")
    problem = f"answered {status} ({line.get('error')})" if status else "could not be reached, or hung up"
    seconds = line.get("retry_delay_ms", 0) / 1000
    attempt = f"Retry {line.get('attempt')} of {line.get('max_retries')} in {seconds:.1f} s."
    return [Notice("warning", "provider.retrying", f"The model's API {problem}. {attempt}")]


def _hook(line: Line) -> list[Body]:
    if line.get("outcome") != "error":
        return []
    # That status is how a hook says no.
    code, what = ("hook.blocked", "objected") if line.get("exit_code") == 2 else ("hook.failed", "failed")
    hook, reason = line["hook_name"], line.get("stderr") or line.get("output") or ""
    return [Notice("warning", code, f"The hook {hook} {what}. {reason}".strip())]


def _remark(text: str | None, *, warns: bool = True) -> list[Body]:
    return [Notice("warning" if warns else "info", "provider.message", text)] if text else []


def _explained(line: Line) -> str:
    content, explanation = line.get("content") or "", line.get("api_refusal_explanation") or ""
    return content if explanation in content else f"{content}\n{explanation}".strip()


def _fallback(line: Line) -> list[Body]:
    return [Notice("warning", "model.fallback", _explained(line) or f"{line['fallback_model']} answered.")]


def _failure(what: str, line: Line) -> list[Body]:
    return _remark(line.get("error") and f"{what} failed: {line['error']}")


NOTICES: Final[dict[str, Callable[[Line], list[Body]]]] = {
    "api_retry": _retry,
    "auth_status": lambda line: _failure("Logging in", line) or _remark("\n".join(line["output"][-1:])),
    "conversation_reset": lambda _: [Notice("info", "context.cleared", "The agent has cleared its context.")],
    "hook_response": _hook,
    "informational": lambda line: _remark(line["content"], warns=line.get("level") == "warning"),
    "local_command_output": lambda line: _remark(line["content"], warns=False),
    "model_fallback": _fallback,
    "model_refusal_fallback": _fallback,
    "model_refusal_no_fallback": lambda line: _remark(_explained(line)),
    "notification": lambda line: _remark(line["text"], warns=line["priority"] in ("high", "immediate")),
    "plugin_install": lambda line: _failure(f"Installing the plugin {line.get('name')}", line),
    "session_writes_lost": lambda line: _remark(
        f"The disk is full, and Claude Code could not save its {' or '.join(line['lost'])}."
    ),
}
"""By a line's type or, for a `system` line, its subtype."""


def dropped_attachments(line: Line) -> list[Body]:
    """In the echo of a prompt, an image that Claude Code could not read has become a note to the model."""
    if not line.get("isReplay") or isinstance(content := line["message"]["content"], str):
        return []
    notes = [_DROPPED.fullmatch(it.get("text", "")) for it in content]
    return [Notice("warning", "input.skipped", note[1]) for note in notes if note]


class StartupFailures:
    """MCP servers, plugins and settings that did not load. Each is told once, though it is repeated."""

    def __init__(self) -> None:
        self._told: set[tuple[str, str]] = set()

    def of_server(self, name: str, reason: str) -> list[Body]:
        return self._once("mcp.failed", name, f"The MCP server {name} did not start: {reason}")

    def in_init(self, init: Line) -> list[Body]:
        reasons = {"failed": "it could not be reached.", "needs-auth": "it needs a login."}
        notices: list[Body] = []
        for server in init.get("mcp_servers", ()):
            if reason := reasons.get(server["status"]):
                notices += self.of_server(server["name"], server.get("error") or reason)
        for error in init.get("plugin_errors", ()):
            text = f"The plugin {error['plugin']} did not load: {error['message']}"
            notices += self._once("provider.message", error["plugin"], text)
        return notices

    def in_settings(self, reply: dict[str, Any]) -> list[Body]:
        """One wrong value makes Claude Code skip the whole file, with its rules."""
        notices: list[Body] = []
        for error in reply.get("errors", ()):
            fault = ": ".join(filter(None, (error.get(key) for key in ("file", "path", "message"))))
            text = f"Claude Code skips settings that it cannot read, so their rules may not hold. {fault}"
            notices += self._once("provider.message", fault, text)
        return notices

    def _once(self, code: str, name: str, text: str) -> list[Body]:
        if (code, name) in self._told:
            return []
        self._told.add((code, name))
        return [Notice("warning", code, text)]
