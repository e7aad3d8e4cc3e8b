"""What Codex may do: the approval policy and sandbox of each mode, and the hook that applies deny rules.

Only the mode `full` may allow more than the user's own Codex configuration does.
"""

import re
import shlex
import sys
from functools import reduce
from pathlib import Path
from typing import Any, Final

import orjson

from eyrie_trio.git.layout import repository_of, top_above
from eyrie_trio.installation import own_python_arguments
from eyrie_trio.policy.rules import Call, judge
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import Notice, ToolStarted
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers.common import tool_server
from eyrie_trio.providers.common.approvals import cannot_deny
from eyrie_trio.providers.common.jsonrpc import Fields, fields_of, string_of
from eyrie_trio.providers.common.tool_calls import short_title

# Each mode uses the first of its policies that an administrator's requirements allow.
_APPROVAL_POLICIES: Final = {
    # Under `on-request` a command that writes would fail in the sandbox, unasked and with no item to show.
    "ask": ["untrusted"],
    "acceptEdits": ["on-request", "untrusted"],
    "auto": ["on-request"],
    "plan": ["never", "untrusted", "on-request"],
    "full": ["never"],
}
_FULL_ACCESS: Final = "danger-full-access"
_READ_ONLY_COPY: Final = "eyrie-read-only"

_WAIT_SECONDS: Final = 365 * 86400  # Codex runs the call once its hook times out.
_UNSEEN_TOOLS: Final = ("webSearch", "imageView", "imageGeneration", "spawnAgent", "wait", "sleep")
_PATCHED: Final = re.compile(
    r"^\s*\*\*\* (?:Add File|Update File|Delete File|Move to): (.+?)\s*$", re.MULTILINE
)


def with_project_layers(reply: Fields) -> Fields:
    """Applies a project's layers, which `config/read` lists but applies only if Codex trusts the project."""
    layers = reply.get("layers") or []  # The highest comes first.
    last = max((at for at, layer in enumerate(layers) if layer["name"]["type"] == "project"), default=-1)
    return reduce(merged, [layer["config"] for layer in reversed(layers[: last + 1])], reply["config"])


def with_distrust(own: Fields, cwd: str) -> Fields:
    """Makes Codex ask about everything, as it does itself in a folder that the user marked as untrusted."""
    projects = fields_of(own.get("projects"))
    top = top_above(cwd) or cwd
    marked = fields_of(projects.get(cwd) or projects.get(top) or projects.get(repository_of(top)))
    is_distrusted = marked.get("trust_level") == "untrusted" and not own.get("approval_policy")
    return own | {"approval_policy": "untrusted"} if is_distrusted else own


def with_overrides(own: Fields, overrides: object) -> Fields:
    """Applies a thread's `config`, whose keys may be dotted paths."""
    for path, value in fields_of(overrides).items():
        own = merged(own, reduce(lambda inner, key: {key: inner}, reversed(path.split(".")), value))
    return own


def merged(under: Fields, over: Fields) -> Fields:
    """Merges two maps at every depth, as Codex merges its layers."""
    return under | {
        key: merged(fields_of(under.get(key)), value) if isinstance(value, dict) else value
        for key, value in over.items()
    }


class Modes:
    """`own` is the user's configuration, and `requirements` what an administrator allows."""

    def __init__(self, own: Fields, requirements: Fields) -> None:
        self._own = own
        self._requirements = requirements
        profile = own.get("default_permissions") or requirements.get("defaultPermissions")
        self._profile: str | None = None if profile == f":{_FULL_ACCESS}" else profile
        self._read_only_copy = None
        if self._profile and not requirements.get("allowedPermissionProfiles"):
            self._read_only_copy = _read_only(self._profile, fields_of(own.get("permissions")))

    @property
    def is_restricted_by_user(self) -> bool:
        """Whether the user's settings ask for each approval, or have a sandbox that one would lift."""
        is_asking = self._own.get("approval_policy") == "untrusted"
        return is_asking or self._is_read_only("ask") or self._profile not in (None, ":workspace")

    def config(self) -> Fields:
        """Returns what the thread's configuration must hold so that any mode can be chosen later."""
        return {"permissions": {_READ_ONLY_COPY: self._read_only_copy}} if self._read_only_copy else {}

    def for_opening(self, mode: str) -> Fields:
        """Returns the mode's parameters. Naming a sandbox would drop the paths that a profile denies."""
        params = {"approvalPolicy": self._approval_policy(mode), "approvalsReviewer": "user"}
        if mode == "auto" and not self.is_restricted_by_user:
            reviewer = self._first_allowed(mode, "allowedApprovalsReviewers", ["auto_review"])
            params["approvalsReviewer"] = reviewer
        if self._profile and mode != "full":
            is_copy = self._is_read_only(mode) and self._read_only_copy
            return params | {"permissions": _READ_ONLY_COPY if is_copy else self._profile}
        # An approved command still runs in the sandbox first, so even `ask` needs one that allows writing.
        usual = ["read-only"] if self._is_read_only(mode) else ["workspace-write", "read-only"]
        wanted = [_FULL_ACCESS] if mode == "full" else usual
        return params | {"sandbox": self._first_allowed(mode, "allowedSandboxModes", wanted)}

    def for_changing(self, mode: str) -> Fields:
        """Returns the mode's parameters for `thread/settings/update`, which takes a sandbox in full."""
        params = self.for_opening(mode)
        match params.pop("sandbox", None):
            case "read-only":
                params["sandboxPolicy"] = {"type": "readOnly"}
            case "workspace-write":
                allowed = fields_of(self._own.get("sandbox_workspace_write"))
                params["sandboxPolicy"] = {
                    "type": "workspaceWrite",
                    "writableRoots": allowed.get("writable_roots", []),
                    "networkAccess": allowed.get("network_access", False),
                    "excludeSlashTmp": allowed.get("exclude_slash_tmp", False),
                    "excludeTmpdirEnvVar": allowed.get("exclude_tmpdir_env_var", False),
                }
            case str():
                params["sandboxPolicy"] = {"type": "dangerFullAccess"}
        return params

    def notices(self, mode: str) -> list[Notice]:
        """Tells the user which one wins where the mode and their own settings disagree."""
        own = self._own
        is_strict = {
            "approval_policy": own.get("approval_policy") not in (None, "never"),
            "sandbox_mode": own.get("sandbox_mode") not in (None, _FULL_ACCESS),
            "sandbox_workspace_write": own.get("sandbox_workspace_write"),
            f"default_permissions ({self._profile}, with all that it denies)": self._profile,
            "MCP tools' approval_mode": "approval_mode" in repr(own.get("mcp_servers")),
        }
        if mode == "full" and (overridden := list(filter(is_strict.get, is_strict))):
            text = f"Full access overrides these of your Codex settings: {', '.join(overridden)}."
            return [Notice("warning", "mode.overrides", text)]
        is_held_back = self._is_read_only(mode) or self._approval_policy(mode) == "untrusted"
        if mode == "acceptEdits" and is_held_back:
            return [Notice("info", "mode.limited", "Your Codex settings are stricter, so edits still ask.")]
        if mode == "auto" and self.is_restricted_by_user:
            return [Notice("info", "mode.limited", "Your Codex settings are stricter, so Codex still asks.")]
        return []

    def _approval_policy(self, mode: str) -> Any:
        own = self._own.get("approval_policy")
        wanted: list[Any] = _APPROVAL_POLICIES[mode]
        if mode in ("acceptEdits", "auto") and isinstance(own, dict):
            wanted = [own, *wanted]  # The user's map refuses some kinds of request outright.
        # Plan mode is only a prompt. Without a read-only sandbox, only approvals keep it from writing.
        can_write = mode == "plan" and self._profile and not self._read_only_copy
        if can_write or (own == "untrusted" and mode != "full"):
            wanted = ["untrusted"]
        return self._first_allowed(mode, "allowedApprovalPolicies", wanted)

    def _is_read_only(self, mode: str) -> bool:
        return mode == "plan" or self._own.get("sandbox_mode") == "read-only" or self._profile == ":read-only"

    def _first_allowed(self, mode: str, requirement: str, wanted: list[Any]) -> Any:
        allowed = self._requirements.get(requirement) or wanted
        if usable := [value for value in wanted if value in allowed]:
            return usable[0]
        message = f"The mode {mode} needs {wanted[0]}, which Codex's requirements do not allow."
        raise EyrieError("provider.unsupported", f"{message} Choose another mode.")


def _read_only(name: str, profiles: Fields) -> Fields | None:
    """Returns a read-only copy of the named profile, or None if only Codex knows its rules."""
    if name in (":workspace", ":read-only"):
        return {"extends": ":read-only"}
    if name not in profiles:
        return None
    profile, others = profiles[name], {key: value for key, value in profiles.items() if key != name}
    base = _read_only(profile["extends"], others) if profile.get("extends") else {}
    paths = {key: profile.get(key) for key in ("filesystem", "workspace_roots")}
    return None if base is None else merged(base, _without_writing(paths))


def _without_writing(rules: Fields) -> Fields:
    return {
        path: _without_writing(rule) if isinstance(rule, dict) else "read" if rule == "write" else rule
        for path, rule in rules.items()
        if rule is not None
    }


# Codex shows the daemon each call through a hook, so that a policy's deny rules hold. Approvals would not do:
# most modes ask about little, and a command that the user's rules allow never asks.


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
