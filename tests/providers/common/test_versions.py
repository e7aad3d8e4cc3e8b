"""An agent that is too old is named as such, however it fails."""

import json
import subprocess
import sys

import pytest

from eyrie_trio.providers.codex import DIALECT
from eyrie_trio.providers.common.versions import numbers
from tests.support.daemon import EYRIE, Daemon, bare_environment

MINIMUM = DIALECT.builtins["codex"].minimum_version
DIES_ON_A_FLAG = """
import sys
if "--version" not in sys.argv:
    sys.exit("error: unexpected argument 'app-server'")
print("codex-cli {version}")
"""
SHAKES_HANDS = """
import json, sys
for line in sys.stdin:
    result = {{"userAgent": "eyrie/{version} (Linux)"}}
    print(json.dumps({{"id": json.loads(line).get("id"), "result": result}}), flush=True)
"""


def failure_of(folder, program, version):
    config = {"executablePath": sys.executable, "args": ["-c", program.format(version=version)]}
    with Daemon.at(folder) as daemon:
        daemon.call("provider.update", providerId="codex", config=config)
        error = daemon.session("codex", folder).turn("Hello.")[-1]["error"]
        return error, daemon.call("provider.get", providerId="codex")


@pytest.mark.parametrize("program", [DIES_ON_A_FLAG, SHAKES_HANDS], ids=["dies", "answers"])
def test_the_error_and_doctor_name_the_version_the_minimum_and_the_upgrade(tmp_path, program):
    error, provider = failure_of(tmp_path, program, "0.99.0")
    assert error["code"] == "provider.unavailable"
    assert all(text in error["message"] for text in ("0.99.0", MINIMUM, "npm install -g @openai/codex"))
    assert (provider["version"], provider["minimumVersion"]) == ("0.99.0", MINIMUM)

    doctor = subprocess.run([EYRIE, "doctor", "--json"], env=bare_environment(tmp_path), capture_output=True)
    assert error["message"] in [found.get("problem") for found in json.loads(doctor.stdout)["providers"]]


def test_a_program_that_is_new_enough_keeps_its_own_reason_for_failing(tmp_path):
    error, _provider = failure_of(tmp_path, DIES_ON_A_FLAG, MINIMUM)
    assert (error["code"], "unexpected argument" in error["message"]) == ("provider.failed", True)


def test_versions_compare_as_numbers_and_a_build_from_source_has_no_age():
    assert numbers("2.1.99 (Claude Code)") < numbers("v2.1.257-beta.1")
    assert numbers("0.0.0") is numbers("nightly") is numbers(None) is None
