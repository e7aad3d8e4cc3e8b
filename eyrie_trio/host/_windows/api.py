"""The calls that the standard library does not wrap. One that fails raises `OSError`."""

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
from collections.abc import Callable
from ctypes import byref
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID
from functools import cache
from typing import Any, Final

INVALID_HANDLE: Final = HANDLE(-1).value

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_security = ctypes.WinDLL("advapi32", use_last_error=True)

resume_process = ctypes.WINFUNCTYPE(ctypes.c_long, HANDLE)(("NtResumeProcess", ctypes.WinDLL("ntdll")))
free = ctypes.WINFUNCTYPE(LPVOID, LPVOID)(("LocalFree", _kernel))


_TOKEN_QUERY: Final = 0x8
_TOKEN_USER: Final = 1
_OWNER_INFORMATION: Final = 0x1
_ANSWER_BYTES: Final = 256  # A SID takes at most 68.


def _declare(library: ctypes.CDLL, name: str, result: Any, *parameters: Any) -> Callable[..., int]:
    function = library[name]
    function.restype, function.argtypes = result, parameters

    def call(*arguments: object) -> int:
        outcome: int = function(*arguments)
        if not outcome or outcome == INVALID_HANDLE:
            raise ctypes.WinError(ctypes.get_last_error())
        return outcome

    return call


create_file = _declare(_kernel, "CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)
watch_folder = _declare(_kernel, "FindFirstChangeNotificationW", HANDLE, LPCWSTR, BOOL, DWORD)
renew_watch = _declare(_kernel, "FindNextChangeNotification", BOOL, HANDLE)
close_watch = _declare(_kernel, "FindCloseChangeNotification", BOOL, HANDLE)

create_job = _declare(_kernel, "CreateJobObjectW", HANDLE, LPVOID, LPCWSTR)
assign_to_job = _declare(_kernel, "AssignProcessToJobObject", BOOL, HANDLE, HANDLE)
set_job = _declare(_kernel, "SetInformationJobObject", BOOL, HANDLE, DWORD, LPVOID, DWORD)
query_job = _declare(_kernel, "QueryInformationJobObject", BOOL, HANDLE, DWORD, LPVOID, DWORD, LPVOID)

open_token = _declare(_security, "OpenProcessToken", BOOL, HANDLE, DWORD, LPVOID)
query_token = _declare(_security, "GetTokenInformation", BOOL, HANDLE, DWORD, LPVOID, DWORD, LPVOID)
query_security = _declare(_security, "GetKernelObjectSecurity", BOOL, HANDLE, DWORD, LPVOID, DWORD, LPVOID)
owner_in = _declare(_security, "GetSecurityDescriptorOwner", BOOL, LPVOID, LPVOID, LPVOID)
sid_to_text = _declare(_security, "ConvertSidToStringSidW", BOOL, LPVOID, LPVOID)
parse_security = _declare(
    _security, "ConvertStringSecurityDescriptorToSecurityDescriptorW", BOOL, LPCWSTR, DWORD, LPVOID, LPVOID
)


class SecurityAttributes(ctypes.Structure):
    _fields_ = (("length", DWORD), ("descriptor", LPVOID), ("is_inherited", BOOL))


@cache
def only_this_user() -> SecurityAttributes:
    """This user owns the object and may do anything with it. Nobody else may open it."""
    descriptor = LPVOID()
    parse_security(f"O:{this_user()}D:P(A;;GA;;;{this_user()})", 1, byref(descriptor), None)
    return SecurityAttributes(ctypes.sizeof(SecurityAttributes), descriptor, False)


@cache
def this_user() -> str:
    token, answer = HANDLE(), ctypes.create_string_buffer(_ANSWER_BYTES)
    open_token(_winapi.GetCurrentProcess(), _TOKEN_QUERY, byref(token))
    try:
        query_token(token, _TOKEN_USER, answer, len(answer), byref(DWORD()))
    finally:
        _winapi.CloseHandle(token.value or 0)
    return _as_text(LPVOID.from_buffer(answer))


def owner_of(handle: int) -> str:
    sid, answer = LPVOID(), ctypes.create_string_buffer(_ANSWER_BYTES)
    query_security(handle, _OWNER_INFORMATION, answer, len(answer), byref(DWORD()))
    owner_in(answer, byref(sid), byref(BOOL()))
    return _as_text(sid)


def _as_text(sid: LPVOID) -> str:
    text = LPVOID()
    sid_to_text(sid, byref(text))
    try:
        return ctypes.wstring_at(text)
    finally:
        free(text)
