"""Keeping an object to this user, and telling whether one is theirs."""

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
from ctypes import byref
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID
from functools import cache
from typing import Final

from eyrie_trio.host._windows import api

_TOKEN_QUERY: Final = 0x8
_TOKEN_USER: Final = 1
_OWNER_INFORMATION: Final = 0x1
_ANSWER_BYTES: Final = 256  # A SID takes at most 68.


class SecurityAttributes(ctypes.Structure):
    _fields_ = (("length", DWORD), ("descriptor", LPVOID), ("is_inherited", BOOL))


@cache
def only_this_user() -> SecurityAttributes:
    """This user owns the object and may do anything with it. Nobody else may open it."""
    descriptor = LPVOID()
    api.parse_security(f"O:{this_user()}D:P(A;;GA;;;{this_user()})", 1, byref(descriptor), None)
    return SecurityAttributes(ctypes.sizeof(SecurityAttributes), descriptor, False)


@cache
def this_user() -> str:
    token, answer = HANDLE(), ctypes.create_string_buffer(_ANSWER_BYTES)
    api.open_token(_winapi.GetCurrentProcess(), _TOKEN_QUERY, byref(token))
    try:
        api.query_token(token, _TOKEN_USER, answer, len(answer), byref(DWORD()))
    finally:
        _winapi.CloseHandle(token.value or 0)
    return _as_text(LPVOID.from_buffer(answer))


def owner_of(handle: int) -> str:
    sid, answer = LPVOID(), ctypes.create_string_buffer(_ANSWER_BYTES)
    api.query_security(handle, _OWNER_INFORMATION, answer, len(answer), byref(DWORD()))
    api.owner_in(answer, byref(sid), byref(BOOL()))
    return _as_text(sid)


def _as_text(sid: LPVOID) -> str:
    text = LPVOID()
    api.sid_to_text(sid, byref(text))
    try:
        return ctypes.wstring_at(text)
    finally:
        api.free(text)
