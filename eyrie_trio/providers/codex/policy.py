"""The hook through which Codex shows the daemon each call, so that a policy's deny rules hold.

Approvals would not do: most modes ask about little, and a command that the user's rules allow never asks.
"""

import re
import shlex
import sys
from pathlib import Path
from typing import Final

import orjson

from eyrie_trio.installation import own_python_arguments
from eyrie_trio.policy.rules import Call, judge
from eyrie_trio.protocol.events import ToolStarted
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers.common import tool_server
from eyrie_trio.providers.common.approvals import cannot_deny
from eyrie_trio.providers.common.jsonrpc import Fields, fields_of, string_of
from eyrie_trio.providers.common.tool_calls import short_title

_WAIT_SECONDS: Final = 365 * 86400  # Codex runs the call once its hook times out.
_UNSEEN_TOOLS: Final = ("webSearch", "imageView", "imageGeneration", "spawnAgent", "wait", "sleep")
_PATCHED: Final = re.compile(
    r"^\s*\*\*\* (?:Add File|Update File|Delete File|Move to): (.+?)\s*$", re.MULTILINE
)


def check_rules(options: AgentOptions) -> None:
    for name in _UNSEEN_TOOLS:
        if judge(options.policy, Call(name), ".").rule:
            raise cannot_deny("Codex", f"it uses the tool {name} without showing the call first")


def hook_arguments(address: Path) -> list[str]:
    hook = f'type="command",command={orjson.dumps(_command(address)).decode()},timeout={_WAIT_SECONDS}'
    return ["-c", "hooks.PreToolUse=[{hooks=[{" + hook + "}]}]"]


def hook_config(address: Path, listing: Fields, own: Fields) -> Fields:
    """Takes our hook out of the reply to `hooks/list`, and returns the thread's settings that trust it."""
    hooks, features = listing["data"][0]["hooks"], fields_of(own.get("features"))
    ours = next((hook for hook in hooks if hook.get("command") == _command(address)), None)
    if not ours or False in (features.get("hooks"), features.get("codex_hooks")):
        raise cannot_deny("Codex", "its hooks are turned off")
    hooks.remove(ours)
    return {"hooks.state": {ours["key"]: {"trusted_hash": ours["currentHash"], "enabled": True}}}


def _command(address: Path) -> str:
    """Only the exit code 2 stops a call, so any failure of the hook's program becomes that."""
    argv = [sys.executable, *own_python_arguments(tool_server.__name__), str(address), tool_server.AS_HOOK]
    return f"{shlex.join(argv)} || {{ echo 'The call was not run.' >&2; exit 2; }}"


def hooked_call(event: Fields, server_names: list[str]) -> tuple[ToolStarted, Call]:
    """Describes a hook's call as its item would. The hook has `_` for a `-` in a server's name."""
    call_id, name, given = event["tool_use_id"], event["tool_name"], event.get("tool_input")
    text, cwd = string_of(fields_of(given).get("command")), event.get("workspace_cwd") or event["cwd"]
    patched = _PATCHED.findall(text)  # A command may hold a patch too, after a `cd`.
    paths = [str(Path(cwd, path)) for path in patched]
    if name == "Bash":
        started = ToolStarted(call_id, "commandExecution", "execute", short_title(text), given)
        return started, Call(started.name, text, edited_paths=patched, workdir=cwd)
    if name == "apply_patch":
        started = ToolStarted(call_id, "fileChange", "edit", short_title(f"Edit {', '.join(paths)}"), given)
        return started, Call(started.name, edited_paths=paths)
    for server in server_names:
        name = name.replace(f"mcp__{server.replace('-', '_')}__", f"mcp__{server}__", 1)
    return ToolStarted(call_id, name, "other", name, given), Call(name)
