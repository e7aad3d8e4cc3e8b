"""The tests that `left_out.py` cannot tell by itself, each under its reason.

A pattern is matched against a test's id without `tests/`. A whole file is not even imported.
"""

LISTED = {
    "it runs Linux's builds of the agents": ["support/test_sandbox.py"],
    "it tries the project's own tools, which run on Linux": [
        "tools/*.py",
        "test_installation.py",
        "server/test_handlers.py::test_mypy_fails_*",
    ],
    "it needs a limit that Windows lacks": ["reliability/test_bad_disks.py"],
    "it is about POSIX processes, which `tests/windows` has a counterpart of": [
        "host/test_host.py",
        "providers/acp/test_interrupted_commands.py",
        "processes/test_environment.py",
        "processes/test_detached_work.py",
        "server/test_shared_ssh.py",
        "reliability/test_odd_agents.py::test_an_agent_under_nvm_*",
    ],
    "Windows lets nobody remove or move what is open": [
        "store/test_raw.py::test_the_count_stays_true_when_a_file_that_is_open_is_removed?True?",
        "server/test_home_watch.py",
    ],
    "it is about file modes, or a Unix socket": [
        "*longer_than_a_socket_address",
        "server/test_home_folder.py::*keeps_its_files_and_its_mode*",
        "server/test_shared_lifetime.py::test_only_the_owner_may_use_the_socket*",
        "server/test_sidecar.py::test_a_home_is_private_and_has_one_owner",
    ],
    "Windows has no SIGTERM": [
        "server/test_shared_clients.py::test_a_signal_ends_the_relay_alone*",
        "server/test_sidecar.py::test_stopping_interrupts_drains_and_leaves_no_agent?signal?",
    ],
    "only POSIX pipes are read ahead": ["providers/common/test_output_pipe.py"],
}
