"""The npm packages, installed as an app would. `tools/bundle .bundle/dist` writes them first."""

import json
import os
import shutil
import subprocess
import tarfile

import pytest

from eyrie_trio import __version__
from tests.support.agents import CHECKOUT
from tests.support.mock_model import Say
from tools.bundling.binaries import signature

pytestmark = pytest.mark.skipif(os.name == "nt", reason="They run the Linux package.")

PACKAGE = "eyrie-trio-linux-x64"
TURN = """
import { Eyrie } from "eyrie-trio";
const { shared, providerId = "demo", executablePath, text = "hello" } = JSON.parse(process.argv[2]);
const eyrie = new Eyrie({ shared });
if (executablePath) await eyrie.call("provider.update", { providerId, config: { executablePath } });
const { id: sessionId } = await eyrie.call("session.create", { providerId, cwd: process.cwd() });
await eyrie.call("turn.start", { sessionId, text });
for await (const event of eyrie.follow({ sessionId, view: "full" })) {
  if (event.type === "message.delta" && event.role === "assistant") process.stdout.write(event.text);
  if (event.type === "run.completed") {
    console.log(`[${event.status}]`);
    break;
  }
}
await eyrie.close();
"""


def tarball(name):
    path = CHECKOUT / f".bundle/dist/{name}-{__version__}.tgz"
    if not path.exists():
        pytest.skip(f"{path.name} is not built. Run `tools/bundle .bundle/dist`.")
    return path


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle") / "my app 我的应用"
    folder.mkdir()
    npm = ["npm", "install", "--prefix", folder, "--prefer-offline", "--no-audit", "--no-fund"]
    subprocess.run([*npm, tarball("eyrie-trio"), tarball(PACKAGE)], cwd=folder, check=True)
    (folder / "turn.mjs").write_text(TURN)
    return folder


def take_turn(folder, sandbox, **options):
    env = sandbox.env | {"PATH": "", "PYTHONHOME": "/nowhere", "PYTHONPATH": "/nowhere"}
    del env["LANG"]  # An app that is started from a dock has none.
    argv = sandbox.command([shutil.which("node"), folder / "turn.mjs", json.dumps(options)])
    done = subprocess.run(argv, env=env, cwd=sandbox.work, capture_output=True, text=True, timeout=240)
    return done.stdout + done.stderr


@pytest.mark.parametrize("shared", [False, True], ids=["sidecar", "shared"])
def test_a_turn_needs_no_python_and_compiles_nothing(app, sandbox, shared):
    def files():
        return {file: file.stat().st_mtime_ns for file in app.rglob("*")}

    before = files()
    said = take_turn(app, sandbox, shared=shared)

    assert "demo agent" in said
    assert said.endswith("[completed]\n")
    assert files() == before


@pytest.mark.real_agent
def test_a_real_agent_takes_a_turn(app, sandbox):
    agent = {"providerId": "claude-code", "executablePath": str(sandbox.require("claude-code"))}

    assert take_turn(app, sandbox, text=sandbox.script(Say("Packed.")), **agent) == "Packed.[completed]\n"


def as_the_example_places_it():
    config = json.loads((CHECKOUT / "tools/electron/electron-builder.json").read_text())
    return config["linux"]["extraResources"][0]["to"].replace("${arch}", "x64")


@pytest.mark.parametrize("place", [f"app.asar.unpacked/node_modules/{PACKAGE}", as_the_example_places_it()])
def test_the_package_is_found_from_inside_an_asar(app, sandbox, tmp_path, place):
    """Electron shows the archive as a folder, in which no program can be started."""
    asar = shutil.copytree(app, tmp_path / "app.asar", copy_function=os.link)
    (tmp_path / place).parent.mkdir(parents=True)
    (asar / "node_modules" / PACKAGE).rename(tmp_path / place)
    decoy = asar / "node_modules" / PACKAGE / "python/bin/python3"
    decoy.parent.mkdir(parents=True)
    decoy.touch()

    assert take_turn(asar, sandbox).endswith("[completed]\n")


def test_with_no_daemon_the_error_says_what_to_install(app, sandbox, tmp_path):
    bare = shutil.copytree(app, tmp_path / "bare", ignore=shutil.ignore_patterns(PACKAGE))

    assert f"Install the package {PACKAGE}" in take_turn(bare, sandbox)


def test_each_part_has_its_licence(app):
    licences = app / "node_modules" / PACKAGE / "licenses"
    names = {line.split()[0] for line in (licences / "INDEX.txt").read_text().splitlines()}

    assert {"python", "openssl", "libffi", "trio", "apsw", "orjson"} <= names
    assert all(any((licences / name).iterdir()) for name in names)


def test_every_macos_binary_is_signed_and_a_changed_byte_is_noticed():
    with tarfile.open(tarball("eyrie-trio-darwin-arm64")) as archive:
        binaries = {
            member.name: archive.extractfile(member).read()
            for member in archive
            if member.name.endswith((".so", ".dylib", "bin/python3"))
        }
    changed = bytearray(binaries["package/python/bin/python3"])
    changed[100_000] ^= 1

    assert {signature(binary, "arm64") for binary in binaries.values()} == {"valid"}
    assert signature(bytes(changed), "arm64") == "broken"
