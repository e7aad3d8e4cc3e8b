"""The calls that the standard library does not wrap. One that fails raises `OSError`."""

import sys

assert sys.platform == "win32"

import ctypes
from collections.abc import Callable
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID
from typing import Any, Final

INVALID_HANDLE: Final = HANDLE(-1).value

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_security = ctypes.WinDLL("advapi32", use_last_error=True)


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

resume_process = ctypes.WINFUNCTYPE(ctypes.c_long, HANDLE)(("NtResumeProcess", ctypes.WinDLL("ntdll")))
free = ctypes.WINFUNCTYPE(LPVOID, LPVOID)(("LocalFree", _kernel))
