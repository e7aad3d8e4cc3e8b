"""Drives the Node tests of the TypeScript client and the Electron example."""

import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from eyrie_trio import __version__
from eyrie_trio.protocol.schema import json_schema
from tests.support.doc_examples import code_blocks
from tools.codegen import typescript

ROOT = Path(__file__).resolve().parents[2]
CLIENT = ROOT / "tools/typescript"
EXAMPLE = ROOT / "tools/electron"


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def npm(*arguments, cwd):
    return run("npm", "--no-update-notifier", *arguments, cwd=cwd)


@pytest.fixture(scope="session")
def built_client(request, tmp_path_factory):
    """The client and the example are built in place, once for all of xdist's workers."""
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("Node and npm are not on PATH. Install Node 20 or newer, then run tools/install-desktop.")
    if not all((package / "node_modules/.bin/tsc").exists() for package in (CLIENT, EXAMPLE)):
        pytest.skip("The npm dependencies are not installed. Run tools/install-desktop.")
    own = tmp_path_factory.getbasetemp()
    stamp = (own.parent if hasattr(request.config, "workerinput") else own) / "desktop-built"
    with open(CLIENT / "package.json") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists():
            npm("run", "build", cwd=CLIENT)
            npm("run", "build", cwd=EXAMPLE)
            stamp.touch()


@pytest.fixture
def node(built_client):
    """Runs Node with `eyrie` on its PATH, throwaway homes, and nothing else of our environment."""
    # Not `tmp_path`, which is too long a home for a Unix socket.
    with tempfile.TemporaryDirectory() as home:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
        env = {"PATH": path, "HOME": home, "TMPDIR": home, "EYRIE_HOME": f"{home}/eyrie"}
        yield lambda *arguments, cwd, **more: run(shutil.which("node"), *arguments, cwd=cwd, env=env | more)


@pytest.fixture
def chromium():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not path:
        pytest.skip("Chromium is not on PATH. Run `apt-get install chromium`, or set CHROMIUM to a browser.")
    return path


def test_the_npm_package_has_the_daemons_version():
    assert json.loads((CLIENT / "package.json").read_text())["version"] == __version__


@pytest.mark.parametrize("package", [CLIENT, EXAMPLE], ids=lambda package: package.name)
def test_types_check(built_client, package):
    npm("run", "check", cwd=package)


@pytest.mark.parametrize("has_name", [True, False], ids=["named", "inline"])
def test_a_literal_of_notice_codes_becomes_a_named_type(has_name):
    schema = json_schema()
    types, codes = schema["$defs"], {"enum": ["retry", "mode.deferred"]}
    types.pop("NoticeCode", None)
    if has_name:
        types["NoticeCode"] = codes
    types["NoticeEvent"]["properties"]["code"] = {"$ref": "#/$defs/NoticeCode"} if has_name else codes

    module = typescript.module(schema)
    assert re.findall(r"export type NoticeCode = (.*);", module) == ['"retry" | "mode.deferred"']
    assert re.search(r"interface NoticeEvent .* code: NoticeCode;", module)


@pytest.mark.parametrize("suite", sorted(path.name for path in CLIENT.glob("test/*.test.js")))
def test_client(node, suite):
    node(f"test/{suite}", cwd=CLIENT)


def test_the_web_client_in_chromium(node, chromium):
    node("test/browser.js", cwd=CLIENT, CHROMIUM=chromium)


@pytest.mark.parametrize("suite", sorted(path.name for path in EXAMPLE.glob("test/*.test.js")))
def test_the_page_in_chromium(node, chromium, suite):
    node(f"test/{suite}", cwd=EXAMPLE, CHROMIUM=chromium)


def test_the_packed_package_runs_the_documented_examples_and_survives_a_kill(node, tmp_path):
    # Packing builds the client, which other tests are using, so a copy is packed.
    copy = shutil.copytree(CLIENT, tmp_path / "copy", ignore=shutil.ignore_patterns("dist", "node_modules"))
    (copy / "node_modules").symlink_to(CLIENT / "node_modules")
    npm("pack", "--pack-destination", tmp_path, cwd=copy)
    [tarball] = tmp_path.glob("*.tgz")
    app = tmp_path / "app"
    app.mkdir()
    npm("install", "--prefix", app, "--prefer-offline", "--no-audit", "--no-fund", tarball, cwd=app)

    printed = {"A first turn": "I created", "Tools": "Serving find_bird", "The timeline": "'tool'"}
    for heading, expected in printed.items():
        [example] = code_blocks("docs/desktop.md", "js", under=heading)
        (app / "example.mjs").write_text(example)
        assert expected in node("example.mjs", cwd=app)
    assert (app / "eyrie-demo.txt").exists()
    node("-e", "child_process.execFileSync('eyrie', ['stop'])", cwd=app)  # The example's daemon is shared.

    # Copied there, these tests import the installed package.
    (app / "package.json").write_text('{"type": "module"}')
    for name in ("client.test.js", "support.js"):
        shutil.copy(CLIENT / "test" / name, app)
    report = node("--test-reporter=tap", "--test-name-pattern=death of a sidecar", "client.test.js", cwd=app)
    assert "# pass 1\n" in report
