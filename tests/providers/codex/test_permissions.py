"""Settings that the pinned Codex cannot be given: an administrator's, and those of older versions."""

import pytest

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.providers.codex.permissions import Modes

GRANULAR = {"granular": {"sandbox_approval": False, "rules": True, "mcp_elicitations": True}}
MANAGED = {"allowedApprovalPolicies": ["untrusted", "on-request"], "allowedSandboxModes": ["read-only"]}


@pytest.mark.parametrize(
    ("own", "requirements", "mode", "expected"),
    [
        ({"approval_policy": "untrusted"}, {}, "acceptEdits", ("untrusted", "workspace-write")),
        ({"approval_policy": "untrusted"}, {}, "plan", ("untrusted", "read-only")),
        ({"approval_policy": "untrusted"}, {}, "full", ("never", "danger-full-access")),
        ({"approval_policy": GRANULAR}, {}, "acceptEdits", (GRANULAR, "workspace-write")),
        ({"default_permissions": ":danger-full-access"}, {}, "ask", ("untrusted", "workspace-write")),
        ({}, MANAGED, "acceptEdits", ("on-request", "read-only")),
        ({}, MANAGED, "plan", ("untrusted", "read-only")),
        ({}, {"defaultPermissions": "theirs"}, "plan", ("untrusted", "theirs")),
    ],
)
def test_the_stricter_of_a_mode_and_the_settings_holds(own, requirements, mode, expected):
    params = Modes(own, requirements).for_opening(mode)
    assert (params["approvalPolicy"], params.get("sandbox") or params["permissions"]) == expected


def test_a_mode_that_the_requirements_rule_out_is_unsupported():
    with pytest.raises(EyrieError, match="requirements do not allow") as raised:
        Modes({}, MANAGED).for_opening("full")
    assert raised.value.code == "provider.unsupported"


def test_full_names_only_what_it_overrides():
    [notice] = Modes({"approval_policy": "never", "sandbox_mode": "read-only"}, {}).notices("full")
    assert ("sandbox_mode" in notice.text, "approval_policy" in notice.text) == (True, False)
    assert Modes({"sandbox_mode": "danger-full-access"}, {}).notices("full") == []
