"""A scripted stand-in for the model APIs that coding agents call. It needs only the standard library.

`tests.support.sandbox` starts it and shows how to use it.
"""

from .dialect import CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS
from .request import Request
from .steps import DEFAULT_TEXT, Call, Cut, Fail, Headers, Parallel, Refuse, Run, Say, Think, Wait, Write

__all__ = [
    "CACHED_TOKENS",
    "DEFAULT_TEXT",
    "INPUT_TOKENS",
    "OUTPUT_TOKENS",
    "Call",
    "Cut",
    "Fail",
    "Headers",
    "Parallel",
    "Refuse",
    "Request",
    "Run",
    "Say",
    "Think",
    "Wait",
    "Write",
]
