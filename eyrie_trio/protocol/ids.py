"""Ids: opaque to clients, safe as file names, and random from the start so that prefixes are unique."""

import os
from typing import Final

ID_PATTERN: Final = "[0-9a-f]{20}"


def new_id() -> str:
    return os.urandom(10).hex()
