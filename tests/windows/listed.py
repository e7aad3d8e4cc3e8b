"""Which tests run under Wine. Each pattern is matched against a test's id without `tests/`."""

# These test what depends on the operating system: paths, files, processes and connections.
# A daemon takes a second to start there, so where each test starts one, only some of a file's are named.
HOST_DEPENDENT = [
    "board/test_places.py",
    "cli/commands/test_daemon.py",
    "cli/commands/test_history.py",
    "cli/commands/test_run.py",
    "client/test_other_loops.py",
    "client/test_real_daemon.py",
    "history/test_archives.py",
    "history/test_conversations.py::test_the_*",
    "history/test_conversations.py::*_folder_is_gone_*",
    "history/test_conversations.py::*_a_relative_title_*",
    "history/test_conversations.py::*_a_windows_editor_*",
    "history/test_conversations.py::test_an_image_*",
    "host/*",
    "maintenance/*",
    "providers/common/test_process.py",
    "providers/common/test_versions.py",
    "providers/demo/test_demo.py::test_hello_*",
    "providers/demo/test_demo.py::test_slow_*",
    "providers/demo/test_demo.py::test_write_never_overwrites_*",
    "reliability/test_odd_agents.py",
    "server/test_backup.py",
    "server/test_greeting.py",
    "server/test_home_folder.py",
    "server/test_shared_clients.py",
    "server/test_shared_lifetime.py",
    "server/test_sidecar.py",
    "server/test_upgrades.py",
    "sessions/test_prompts.py",
    "store/test_database.py",
    "store/test_final_deletes.py",
    "store/test_raw.py",
    "store/test_released_homes.py",
    "store/test_upgrade.py",
    "store/test_xz.py",
    "testing/*",
    "windows/*",
]

# These tests of those files are left out, for a reason that `left_out.py` cannot find by itself.
LISTED = {
    "it is the same on every system": [
        "client/test_real_daemon.py::test_any_run_is_followed_*",
        "client/test_real_daemon.py::test_following_a_deleted_session_*",
        "reliability/test_odd_agents.py::test_a_thousand_growing_snapshots_*",
        "reliability/test_odd_agents.py::test_the_final_text_is_shown_once_*",
        "reliability/test_odd_agents.py::test_unknown_and_undecodable_rows_*",
    ],
    "it is about POSIX processes, which `tests/windows` has a counterpart of": [
        "host/test_host.py",
        "reliability/test_odd_agents.py::test_an_agent_under_nvm_*",
    ],
    "Windows lets nobody remove or move what is open": [
        "store/test_raw.py::test_the_count_stays_true_when_a_file_that_is_open_is_removed?True?",
    ],
    "it is about file modes, or a Unix socket": [
        "*longer_than_a_socket_address",
        "server/test_home_folder.py::*keeps_its_files_and_its_mode*",
        "server/test_shared_lifetime.py::test_only_the_owner_may_use_the_socket*",
        "server/test_sidecar.py::test_a_home_is_private_and_has_one_owner",
    ],
    "it needs git": ["cli/commands/test_run.py::test_a_worktree_that_cannot_be_made_*"],
    "Windows has no SIGTERM": [
        "server/test_shared_clients.py::test_a_signal_ends_the_relay_alone*",
        "server/test_sidecar.py::test_stopping_interrupts_drains_and_leaves_no_agent?signal?",
    ],
}
