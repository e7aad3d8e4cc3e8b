"""The `win32-x64` npm package from Windows' Node, as `tools/check-windows` has installed it."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.daemon import PATIENCE_SECONDS, bare_environment
from tests.support.system import EYRIE

APP = Path("Z:/app/我的 app")
SCRIPT = """
import { Eyrie } from "eyrie-trio";
const [shared, cwd] = JSON.parse(process.argv[1]);
const eyrie = new Eyrie({ shared });
const session = await eyrie.call("session.create", { providerId: "demo", cwd });
await eyrie.call("turn.start", { sessionId: session.id, text: "hello" });
for await (const event of eyrie.follow({ sessionId: session.id }))
  if (event.type === "run.completed") {
    console.log(event.status);
    break;
  }
await eyrie.call("daemon.shutdown", {});
await eyrie.close();
"""


def take_turn(app, home, *, shared=False, **env):
    return subprocess.run(
        [shutil.which("node"), "--input-type=module", "--eval", SCRIPT, json.dumps([shared, str(home)])],
        cwd=app,
        env=bare_environment(home) | env,
        input=b"",
        capture_output=True,
        timeout=PATIENCE_SECONDS,
    )


@pytest.mark.parametrize("shared", [False, True])
def test_an_app_takes_a_turn_with_no_python_on_its_path(tmp_path, shared):
    done = take_turn(APP, tmp_path, shared=shared, PATH="", PYTHONHOME=r"C:\absent")

    assert (done.returncode, done.stdout) == (0, b"completed\n"), done.stderr


@pytest.mark.parametrize("is_on_path", [False, True])
def test_with_no_package_eyrie_comes_from_path_and_never_from_the_current_directory(tmp_path, is_on_path):
    without_daemon = shutil.ignore_patterns("eyrie-trio-win32-*")
    shutil.copytree(APP / "node_modules", tmp_path / "node_modules", ignore=without_daemon)
    shutil.copy(EYRIE, tmp_path)
    done = take_turn(tmp_path, tmp_path, PATH=str(Path(EYRIE).parent) if is_on_path else ".")

    assert (done.stdout == b"completed\n") is is_on_path, done.stderr
    assert (b"Install the package" in done.stderr) is not is_on_path
