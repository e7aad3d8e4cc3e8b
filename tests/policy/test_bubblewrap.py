"""Runs the pinned Claude Code under the wrapper program that the docs show."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.agents import CHECKOUT
from tests.support.daemon import Daemon
from tests.support.doc_examples import code_blocks
from tests.support.mock_model import Run, Say

BWRAP = CHECKOUT / ".bubblewrap/bin/bwrap"


@pytest.mark.real_agent
@pytest.mark.skipif(not BWRAP.exists(), reason="run tools/install-conda bubblewrap")
def test_the_wrapper_confines_an_agent_that_has_full_access(sandbox):
    sandbox.require("claude-code")
    wrapper, add_provider = code_blocks("docs/unattended.md", "shell", under="A deny list is no sandbox")
    programs = sandbox.home / "bin"
    programs.mkdir()
    (programs / "boxed-claude").write_text(wrapper)
    (programs / "boxed-claude").chmod(0o755)
    (programs / "bwrap").symlink_to(BWRAP)
    (programs / "eyrie").symlink_to(Path(sys.executable).with_name("eyrie"))
    sandbox.env["PATH"] += f"{os.pathsep}{programs}"
    subprocess.run(sandbox.command(["sh", "-c", add_provider]), env=sandbox.env, check=True)
    (sandbox.home / "private").write_text("a diary")
    (sandbox.work / ".git").mkdir()
    (sandbox.work / "try.sh").write_text("cat ~/private > seen; touch inside ../outside .git/hook ~/new\n")

    with Daemon.in_sandbox(sandbox) as daemon:
        session = daemon.session("boxed", cwd=sandbox.work, sessionConfig={"mode": "full"})
        assert session.turn(sandbox.script(Run("sh try.sh"), Say("Done.")))[-1]["status"] == "completed"
    subprocess.run(sandbox.command([programs / "eyrie", "stop"]), env=sandbox.env, check=True)

    assert (sandbox.work / "inside").exists()
    assert (sandbox.work / "seen").read_text() == ""
    outside = [sandbox.work.parent / "outside", sandbox.work / ".git/hook", sandbox.home / "new"]
    assert not any(path.exists() for path in outside)
    assert not [line for line in sandbox.command_lines() if "claude" in line]
