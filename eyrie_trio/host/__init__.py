"""Everything that depends on the operating system: folders, locks, local connections, stdio and processes.

The rest of the package uses these names only, and each system has a private package that supplies them all.
"""

from eyrie_trio.host._posix.daemons import (
    keep_freed_memory,
    raise_open_file_limit,
    start_daemon,
    take_over,
    wait_for_exit,
)
from eyrie_trio.host._posix.folders import (
    default_home,
    machine_settings_folder,
    user_home,
    usual_program_folders,
)
from eyrie_trio.host._posix.locks import FileLock, try_lock, try_lock_folder
from eyrie_trio.host._posix.processes import describe_exit, spawn_tree, stop_abandoned, stop_tree
from eyrie_trio.host._posix.sockets import Listener, connect_to
from eyrie_trio.host._posix.stdio import (
    fresh_terminal_input,
    may_have_input,
    stop_requests,
    take_stdio,
    widen_pipe,
)
from eyrie_trio.host._posix.trees import (
    AGENT_TAG_VARIABLE,
    ProcessTree,
    identify,
    is_abandoned,
    look_at,
    new_tag,
)
from eyrie_trio.host._posix.watching import FolderWatch

__all__ = [
    "AGENT_TAG_VARIABLE",
    "FileLock",
    "FolderWatch",
    "Listener",
    "ProcessTree",
    "connect_to",
    "default_home",
    "describe_exit",
    "fresh_terminal_input",
    "identify",
    "is_abandoned",
    "keep_freed_memory",
    "look_at",
    "machine_settings_folder",
    "may_have_input",
    "new_tag",
    "raise_open_file_limit",
    "spawn_tree",
    "start_daemon",
    "stop_abandoned",
    "stop_requests",
    "stop_tree",
    "take_over",
    "take_stdio",
    "try_lock",
    "try_lock_folder",
    "user_home",
    "usual_program_folders",
    "wait_for_exit",
    "widen_pipe",
]
