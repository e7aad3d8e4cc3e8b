"""Which of an agent's lines are kept raw."""

from collections.abc import Collection, Sequence

import orjson

from eyrie_trio.providers.contract import Line
from eyrie_trio.store.files.raw import RawFiles


class RawCapture:
    """The capture of one agent process. It stops for good when that process is told a secret."""

    def __init__(self, files: RawFiles, session_id: str, secrets: Collection[str]) -> None:
        self.run_id: str | None = None  # The run that the process was started for, or is at work on.
        self._files = files
        self._session_id = session_id
        self._secrets = secrets
        self._is_stopped = False

    def keep(self, lines: Sequence[Line]) -> None:
        if self._is_stopped or self.run_id is None:
            return
        for secret in self._secrets:  # A resumed agent remembers what an earlier process was told.
            quoted = orjson.dumps(secret)[1:-1]
            lines = [Line([raw for raw in raws if quoted not in raw], bodies) for raws, bodies in lines]
        self._files.append(self._session_id, self.run_id, lines)

    def stop(self) -> None:
        self._is_stopped = True
        self._files.close(self._session_id)
