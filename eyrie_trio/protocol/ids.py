"""Ids: opaque to clients, safe as file names, and random from the start so that prefixes are unique."""

import os


def new_id() -> str:
    return os.urandom(10).hex()
