"""Packs the tarballs. `tools/bundle` runs this with the Python that they hold."""

import io
import subprocess
import sys
import tarfile
from pathlib import Path

from eyrie_trio import __version__
from tools.bundling import binaries
from tools.bundling.contents import Contents
from tools.bundling.downloads import CHECKOUT
from tools.bundling.platforms import PLATFORMS

PACKED_BYTES_MAX = 25_000_000
_NPMS_TIME = 499162500  # What npm gives every file that it packs.


def pack_client(folder):
    def npm(*arguments):
        quietly = ["--loglevel=error", "--no-update-notifier", "--no-audit", "--no-fund"]
        subprocess.run(["npm", *arguments, *quietly], cwd=client, check=True)

    client = CHECKOUT / "tools/typescript"
    if not (client / "node_modules/.bin/tsc").exists():
        npm("install", "--ignore-scripts", "--no-package-lock")
    npm("pack", "--foreground-scripts=false", "--pack-destination", folder)


def pack_platform(platform, folder):
    files = Contents(platform).files
    if platform.os == "darwin":
        _check_signatures(files, platform.cpu)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=6) as archive:
        for path, data in sorted(files.items()):
            member = tarfile.TarInfo(f"package/{path}")
            member.size, member.mtime = len(data), _NPMS_TIME
            member.mode = 0o755 if path.endswith(("bin/python3", ".exe")) else 0o644
            archive.addfile(member, io.BytesIO(data))
    name, size = f"eyrie-trio-{platform.name}-{__version__}.tgz", packed.tell()
    if size > PACKED_BYTES_MAX:
        sys.exit(f"{name} would be {size:,} bytes, and may be {PACKED_BYTES_MAX:,}.")
    (folder / name).write_bytes(packed.getvalue())
    print(f"{name}: {size / 1e6:.1f} MB, {sum(map(len, files.values())) / 1e6:.0f} MB unpacked", flush=True)


def _check_signatures(files, cpu):
    """Apple silicon kills a process that loads unsigned code. Intel Macs mind only a broken signature."""
    refused = ("broken", "absent") if cpu == "arm64" else ("broken",)
    for path, data in files.items():
        if (verdict := binaries.signature(data, cpu)) in refused:
            sys.exit(f"The signature of {path} is {verdict}.")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    try:
        for name in sys.argv[2:]:
            if name == "client":
                pack_client(folder)
            else:
                pack_platform(PLATFORMS[name], folder)
    except subprocess.CalledProcessError as error:
        sys.exit(f"tools/bundle: {error}")
