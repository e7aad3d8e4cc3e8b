"""Everything that depends on the operating system: folders, locks, sockets, stdio and process trees."""

from eyrie_trio.host.folders import default_home, user_home, usual_program_folders
from eyrie_trio.host.locks import sign_lock, try_lock
from eyrie_trio.host.processes import (
    AGENT_TAG_VARIABLE,
    ProcessTree,
    identify,
    keep_freed_memory,
    kill_trees,
    raise_open_file_limit,
    spawn_detached,
    spawn_tree,
    stop_tree,
    wait_for_exit,
)
from eyrie_trio.host.sockets import connect_to, listen_at, socket_stream
from eyrie_trio.host.stdio import fresh_terminal_input, stop_signals, take_stdio, widen_pipe

__all__ = [
    "AGENT_TAG_VARIABLE",
    "ProcessTree",
    "connect_to",
    "default_home",
    "fresh_terminal_input",
    "identify",
    "keep_freed_memory",
    "kill_trees",
    "listen_at",
    "raise_open_file_limit",
    "sign_lock",
    "socket_stream",
    "spawn_detached",
    "spawn_tree",
    "stop_signals",
    "stop_tree",
    "take_stdio",
    "try_lock",
    "user_home",
    "usual_program_folders",
    "wait_for_exit",
    "widen_pipe",
]
