"""The platforms, by npm's names, and what each is built from."""

import sys
from platform import machine
from typing import NamedTuple

PYTHON = "3.12"
GLIBC = "2.28"
MACOS = "13.0"


class Platform(NamedTuple):
    os: str
    cpu: str
    python: str
    conda: str
    wheel_tags: tuple[str, ...]

    @property
    def name(self):
        return f"{self.os}-{self.cpu}"


def _linux(machine):
    return f"manylinux_{GLIBC.replace('.', '_')}_{machine}", f"manylinux2014_{machine}"


def _macos(machine):
    return (f"macosx_{MACOS.replace('.', '_')}_{machine}",)


PLATFORMS = {
    platform.name: platform
    for platform in (
        Platform("linux", "x64", "3.12.15", "linux-64", _linux("x86_64")),
        Platform("linux", "arm64", "3.12.13", "linux-aarch64", _linux("aarch64")),
        Platform("win32", "x64", "3.12.14", "win-64", ("win_amd64",)),
        Platform("darwin", "arm64", "3.12.13", "osx-arm64", _macos("arm64")),
        Platform("darwin", "x64", "3.12.13", "osx-64", _macos("x86_64")),
    )
}


def own_platform():
    cpu = "arm64" if machine().lower() in ("arm64", "aarch64") else "x64"
    return PLATFORMS[f"{sys.platform}-{cpu}"]
