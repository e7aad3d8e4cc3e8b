"""Fetching the parts: Python from conda-forge and wheels from PyPI, each once."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

from tools.bundling.platforms import GLIBC, MACOS, PYTHON, own_platform

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = CHECKOUT / ".bundle"
PINS = Path(__file__).with_name("pins.txt")
_FOR_WINDOWS = ["cffi"]  # Trio's. Pip reads markers for the machine that it runs on.


class CondaPackage(NamedTuple):
    name: str
    version: str
    licence: str
    folder: Path
    """As it was downloaded. Installing rewrites paths inside binaries, which breaks their signatures."""


def own_python():
    return _conda_prefix(own_platform()) / "bin/python3"


def conda_packages(platform):
    records = [json.loads(file.read_text()) for file in _conda_prefix(platform).glob("conda-meta/*.json")]
    return [
        CondaPackage(record["name"], record["version"], record["license"], Path(record["link"]["source"]))
        for record in sorted(records, key=lambda record: record["name"])
        if record["subdir"] != "noarch"
    ]


def wheels(platform):
    wanted = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    wanted = [each.partition(";")[0] for each in wanted]  # pip would judge a condition by our own Python.
    wanted += _FOR_WINDOWS if platform.os == "win32" else []
    pip = [sys.executable, "-m", "pip", "download", "-qq", "--disable-pip-version-check"]
    pip += ["--only-binary=:all:", f"--python-version={PYTHON}", "--constraint", PINS, *wanted]
    pip += [f"--platform={tag}" for tag in platform.wheel_tags]
    pins = PINS.read_text()
    folder = _once(f"wheels-{platform.name}", [pip, pins], lambda to: _run(*pip, "--dest", to))
    found = sorted(folder.glob("*.whl"))
    for wheel in found:
        name, version = wheel.name.split("-")[:2]
        if (pin := f"{re.sub('[_.]', '-', name).lower()}=={version}") not in pins.splitlines():
            sys.exit(f"{pin} is needed. Add it to {PINS}.")
    return found


def _conda_prefix(platform):
    create = ["micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
    create += [f"--platform={platform.conda}", f"python={platform.python}"]
    variables = {
        "CONDA_PKGS_DIRS": str(CACHE / "conda"),
        "CONDA_OVERRIDE_GLIBC": GLIBC,
        "CONDA_OVERRIDE_OSX": MACOS,
    }
    return _once(
        f"python-{platform.name}", [create, variables], lambda to: _run(*create, "--prefix", to, **variables)
    )


def _once(name, inputs, fill):
    """A folder of the cache, which is filled again if its inputs changed or the last try was cut short."""
    folder = CACHE / name
    stamp, digest = folder / "inputs.sha256", hashlib.sha256(repr(inputs).encode()).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        shutil.rmtree(folder, ignore_errors=True)
        CACHE.mkdir(exist_ok=True)
        (CACHE / ".gitignore").write_text("*\n")
        fill(folder)
        stamp.write_text(digest)
    return folder


def _run(*argv, **variables):
    subprocess.run(argv, env=os.environ | variables, stdout=sys.stderr, check=True)
