import pytest

from tests.cli.shell import Shell, demo_shell


@pytest.fixture
def eyrie(tmp_path):
    with demo_shell(tmp_path) as shell:
        yield shell


@pytest.fixture
def with_claude(sandbox):
    """A shell in the sandbox, where Claude Code is the pinned one and talks to the mock model."""
    sandbox.require("claude-code")
    return Shell(sandbox.work, sandbox.env, sandbox.command([]))
