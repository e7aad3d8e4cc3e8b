"""The tests that are known not to run on Windows, each under its reason.

A pattern is matched against a test's id without `tests/`. A whole file is not even imported.
"""

from fnmatch import fnmatchcase

NEEDS_GIT = "Wine has no git"
NEEDS_AGENT = "it runs Linux's builds of the agents"

LEFT_OUT = {
    NEEDS_AGENT: ["support/test_sandbox.py"],
    "it tries the project's own tools, which run on Linux": [
        "tools/*.py",
        "test_installation.py",
        "surface/*.py",
        "cli/test_docs.py",
    ],
    "it needs a symbolic link, which Wine does not make": [
        "workspace/test_session_creation.py::test_cwd_alone_shares_the_directorys_project_*",
        "workspace/test_session_creation.py::test_roots_hold_against_links_*",
        "workspace/test_reaper.py::test_a_folder_that_cannot_go_*",
    ],
    "it spells paths as POSIX does": [
        "workspace/test_lists.py::test_a_page_costs_the_same_*",
        "workspace/test_session_creation.py::test_a_directory_that_is_not_absolute_here_*",
    ],
    "it needs a FIFO, a signal or a limit that Windows lacks": [
        "workspace/test_deleting_busy_things.py::test_during_the_agents_start",
        "reliability/test_bad_disks.py",
        "reliability/test_pressure.py",
        "providers/test_output_pipe.py",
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
