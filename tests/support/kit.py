"""Additions to the public test kit, for tests that look behind the protocol."""

from contextlib import contextmanager

import attrs
import pytest
import trio

from eyrie_trio.protocol import EyrieError
from eyrie_trio.protocol.framing import FrameSplitter, decode_body, encode_frame
from eyrie_trio.testing.steps import Step


class Emit(Step):
    """Gives the log these bodies, as one pipe read. Those with no `run_id` belong to the script's run."""

    def __init__(self, *bodies):
        self._bodies = bodies

    async def _play(self, stage):
        await stage.emit(*map(attrs.evolve, self._bodies))


class Wire:
    """A client that reads only when told to."""

    def __init__(self, stream):
        self._stream = stream
        self._splitter = FrameSplitter()

    async def send(self, method, **params):
        await self.send_together((method, params))

    async def send_together(self, *requests):
        frames = [
            encode_frame({"id": method, "method": method, "params": params}) for method, params in requests
        ]
        await self._stream.send_all(b"".join(frames))

    async def read_all(self):
        messages = []
        with trio.move_on_after(1):
            async for chunk in self._stream:
                messages += map(decode_body, self._splitter.feed(chunk))
        return messages


def rig_of(kit):
    """Has the `db`, the `home`, the `config` and the `provider` with its `agents`."""
    return kit._rig


def manager_of(kit):
    return rig_of(kit).daemon._manager


def taking(seconds):
    """A `handshake` for the scripted provider."""

    async def handshake(_launch):
        await trio.sleep(seconds)

    return handshake


@contextmanager
def refused(code, match=None):
    with pytest.raises(EyrieError, match=match) as caught:
        yield caught
    assert caught.value.code == code, caught.value


def types(events):
    return [event["type"] for event in events]


def only(events, event_type):
    return [event for event in events if event["type"] == event_type]


def notices(events):
    """The text of the last notice with each code."""
    return {notice["code"]: notice["text"] for notice in only(events, "notice")}


def notice_codes(events):
    return [notice["code"] for notice in only(events, "notice")]


async def first(kit, session, event_type, **fields):
    """The session's first event of this type with these fields, whether it has come or is still to."""
    async for event in kit.client.follow(session["id"], view="full"):
        if {"type": event_type, **fields}.items() <= event.items():
            return event
    raise AssertionError(f"no {event_type} came")
