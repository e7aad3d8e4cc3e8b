"""Installs what is measured into .bench/: the daemon from this checkout, and its pinned peers."""

import shutil
import subprocess
import sys
from pathlib import Path

PYTHON_SDK_VERSION = "0.2.205"
TYPESCRIPT_SDK_VERSION = "0.3.358"
SQLITE_BINDING_VERSION = "13.2.0"  # Its npm package holds its binaries, so nothing is built.
ACP_ADAPTER_VERSION = "0.117.1"

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(__file__).resolve().parent / "programs"
DAEMON = ROOT / ".bench/daemon"
EYRIE = (DAEMON / "bin/eyrie",)
PYTHON_SDK = ROOT / f".bench/python-sdk-{PYTHON_SDK_VERSION}"
TYPESCRIPT_SDK = ROOT / f".bench/typescript-sdk-{TYPESCRIPT_SDK_VERSION}"
STORING_SDK = ROOT / f".bench/storing-sdk-{TYPESCRIPT_SDK_VERSION}-{SQLITE_BINDING_VERSION}"
ACP_ADAPTER = ROOT / f".bench/acp-adapter-{ACP_ADAPTER_VERSION}"

_STAMP = "installed"  # Written last, so that an interrupted install is done again.


def has_peers() -> bool:
    peers = (PYTHON_SDK, TYPESCRIPT_SDK, STORING_SDK, ACP_ADAPTER)
    return all((folder / _STAMP).exists() for folder in peers)


def install() -> None:
    """No peer is left with its copy of the real agent, so none can start one."""
    if not (PYTHON_SDK / _STAMP).exists():
        _pip_install(PYTHON_SDK, f"claude-agent-sdk=={PYTHON_SDK_VERSION}")
        for bundled in PYTHON_SDK.glob("lib/*/site-packages/claude_agent_sdk/_bundled"):
            shutil.rmtree(bundled)
        (PYTHON_SDK / _STAMP).touch()
    sdk = f"@anthropic-ai/claude-agent-sdk@{TYPESCRIPT_SDK_VERSION}"
    _npm_install(TYPESCRIPT_SDK, sdk)
    _npm_install(STORING_SDK, sdk, f"better-sqlite3@{SQLITE_BINDING_VERSION}")
    _npm_install(ACP_ADAPTER, f"@agentclientprotocol/claude-agent-acp@{ACP_ADAPTER_VERSION}")
    for folder in (TYPESCRIPT_SDK, STORING_SDK):  # Node looks for packages beside a script.
        shutil.copy(PROGRAMS / "typescript_sdk.mjs", folder)
    _pip_install(DAEMON, ROOT)  # A folder is always installed afresh, and compiled.


def _npm_install(folder: Path, *packages: str) -> None:
    """The real agent is an optional dependency, so it is left out."""
    if not (folder / _STAMP).exists():
        flags = ["--omit=optional", "--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund"]
        _run("npm", "install", "--prefix", folder, *flags, *packages)
        (folder / _STAMP).touch()


def _pip_install(environment: Path, requirement: str | Path) -> None:
    if not (environment / "bin/pip").exists():
        _run(sys.executable, "-m", "venv", environment)
    _run(environment / "bin/python", "-m", "pip", "install", requirement)


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"bench: {' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")


if __name__ == "__main__":
    install()
