import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.doc_examples import CHECKOUT, code_blocks
from tests.support.shared import SharedHome


def run(*argv, **options):
    outcome = subprocess.run(argv, capture_output=True, text=True, **options)
    assert outcome.returncode == 0, outcome.stderr
    return outcome.stdout


@pytest.fixture
def home(tmp_path):
    with SharedHome(tmp_path / "user") as home:
        yield home


def test_installed_outside_the_checkout_from_a_wheel_or_from_git_it_runs_a_demo_turn(tmp_path, home):
    pip, venv = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "venv"
    run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, CHECKOUT)
    [wheel] = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", venv)

    # The second install keeps the dependencies of the first, which take most of its time.
    for source in ([wheel], ["--force-reinstall", "--no-deps", f"git+{CHECKOUT.as_uri()}"]):
        run(*pip, "--python", venv / "bin/python", "install", "--no-compile", *source)
        reply = run(venv / "bin/eyrie", "run", "--provider", "demo", "hello", env=home.env, cwd=home.work)
        assert "demo agent" in reply
        assert list(venv.glob("lib/*/site-packages/eyrie_trio/py.typed"))


def test_the_protocol_pages_client_runs_a_turn(home):
    [example] = code_blocks("docs/protocol.md", "python")
    env = {**home.env, "PATH": str(Path(sys.executable).parent)}

    assert "tool.completed" in run(sys.executable, "-c", example, env=env, cwd=home.work)


def test_the_readmes_example_is_the_one_that_the_desktop_tests_run():
    assert code_blocks("README.md", "js") == code_blocks("docs/desktop.md", "js")[:1]
