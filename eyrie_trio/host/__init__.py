"""Everything that depends on the operating system: folders, locks, local connections, stdio and processes.

The rest of the package uses these names only, and each system has a private package that supplies them all.
"""

import os
import sys
from pathlib import Path

from eyrie_trio.host.common import AGENT_TAG_VARIABLE, ProcessTree

if sys.platform == "win32":
    from eyrie_trio.host._windows.connections import Listener, connect_to
    from eyrie_trio.host._windows.daemon import (
        keep_freed_memory,
        raise_open_file_limit,
        start_daemon,
        take_over,
        wait_for_exit,
    )
    from eyrie_trio.host._windows.files import (
        FileLock,
        FolderWatch,
        birth_time,
        machine_settings_folder,
        real_path,
        remove_tree,
        try_lock,
        try_lock_folder,
        user_home,
        usual_program_folders,
    )
    from eyrie_trio.host._windows.processes import (
        away_from_terminal,
        command_for,
        describe_exit,
        find_program,
        identify,
        is_abandoned,
        jobs_left,
        look_at,
        new_tag,
        posix_shell,
        running_commands,
        spawn_tree,
        stop_abandoned,
        stop_commands,
        stop_tree,
        variable_name,
    )
    from eyrie_trio.host._windows.stdio import (
        OUTPUT_ENCODING,
        fresh_terminal_input,
        is_closed_pipe,
        may_have_input,
        read_waiting,
        stop_requests,
        suspend,
        take_stdio,
        widen_pipe,
    )
else:
    from eyrie_trio.host._posix.connections import Listener, connect_to
    from eyrie_trio.host._posix.daemon import (
        keep_freed_memory,
        raise_open_file_limit,
        start_daemon,
        take_over,
        wait_for_exit,
    )
    from eyrie_trio.host._posix.files import (
        FileLock,
        FolderWatch,
        birth_time,
        machine_settings_folder,
        real_path,
        remove_tree,
        try_lock,
        try_lock_folder,
        user_home,
        usual_program_folders,
    )
    from eyrie_trio.host._posix.process_tree import identify, is_abandoned, look_at, new_tag, running_commands
    from eyrie_trio.host._posix.processes import (
        away_from_terminal,
        command_for,
        describe_exit,
        find_program,
        jobs_left,
        posix_shell,
        spawn_tree,
        stop_abandoned,
        stop_commands,
        stop_tree,
        variable_name,
    )
    from eyrie_trio.host._posix.stdio import (
        OUTPUT_ENCODING,
        fresh_terminal_input,
        is_closed_pipe,
        may_have_input,
        read_waiting,
        stop_requests,
        suspend,
        take_stdio,
        widen_pipe,
    )


def default_home() -> Path:
    return Path(os.environ.get("EYRIE_HOME") or "~/.eyrie").expanduser().absolute()
