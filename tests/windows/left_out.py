"""The tests that do not run on Windows, each under its reason. All others do, so a new one runs there too.

A pattern is matched against a test's id without `tests/`. A whole file is not even imported.
"""

from fnmatch import fnmatchcase

NEEDS_GIT = "Wine has no git"
NEEDS_AGENT = "it runs Linux's builds of the agents"

LEFT_OUT = {
    NEEDS_GIT: [],
    NEEDS_AGENT: ["support/test_sandbox.py"],
    "it tries the project's own tools, which run on Linux": [
        "tools/*.py",
        "test_installation.py",
        "surface/*.py",
        "cli/test_docs.py",
    ],
    "it needs a pseudo-terminal": ["cli/test_terminal.py", "cli/test_conversation.py"],
    "it is about POSIX processes, which `tests/windows` has a counterpart of": [
        "test_host.py",
        "providers/test_programs.py",
        "providers/test_detached_work.py",
        "server/test_shared_ssh.py",
    ],
}


def reason_for(test_id, fixtures=(), markers=()):
    """None if it runs."""
    if "repository" in fixtures:
        return NEEDS_GIT
    if "real_agent" in markers and not test_id.startswith("tests/windows/"):
        return NEEDS_AGENT
    name = test_id.removeprefix("tests/")
    return next((why for why, tests in LEFT_OUT.items() if any(fnmatchcase(name, it) for it in tests)), None)
