"""What the largest prompt costs."""

import random
from collections.abc import Iterator

from eyrie_trio.protocol.limits import MIB
from tools.benchmark.consumers import Daemon
from tools.benchmark.lab import Figure, Lab, require

_DIALECTS = {"claude-code": "Claude Code", "codex": "Codex", "acp": "ACP"}
_IMAGES = 5


def largest(lab: Lab) -> Iterator[Figure]:
    image = b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(lab.sizes.image_bytes - 8)
    peaks = {name: _peak_mib(lab, kind, image) for kind, name in _DIALECTS.items()}
    work = f"Peak memory for a prompt with {_IMAGES * len(image) // MIB} MiB of images, worst dialect"
    measured = "; ".join(f"{name} {peak:.0f} MiB" for name, peak in peaks.items())
    yield Figure(work, measured, max(peaks.values()), " MiB", at_most=400)


def _peak_mib(lab: Lab, kind: str, image: bytes) -> float:
    with Daemon(lab.new_folder()) as daemon:
        daemon.call(
            "provider.add", providerId="fake", kind=kind, config={"executablePath": str(lab.echo_agent)}
        )
        session_id = daemon.create_session()["id"]
        daemon.follow({"id": session_id, "lastSeq": 0})
        uploads = [
            daemon.call("upload.create", sessionId=session_id, data=image, mimeType="image/png")
            for _ in range(_IMAGES)
        ]
        daemon.open_runs += 1
        parts = [{"type": "image", "uploadId": upload["id"]} for upload in uploads]
        daemon.call("turn.start", sessionId=session_id, parts=parts)
        while daemon.wait_for_boundary():
            pass
        said = daemon.call("search.query", text=f"{_IMAGES * len(image)} bytes")["items"]
        require(said, f"The {kind} agent was not given all the images.")
        return daemon.peak_mib()
