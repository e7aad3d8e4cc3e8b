"""Everything that depends on the operating system: folders, locks, local connections, stdio and processes.

The rest of the package uses these names only, and each system has a private package that supplies them all.
"""

import os
import sys
from pathlib import Path

from eyrie_trio.host.common import AGENT_TAG_VARIABLE, ProcessTree

if sys.platform == "win32":
    from eyrie_trio.host._windows import connections, daemon, files, processes, stdio
    from eyrie_trio.host._windows.processes import identify, is_abandoned, look_at, new_tag, running_commands
else:
    from eyrie_trio.host._posix import connections, daemon, files, processes, stdio
    from eyrie_trio.host._posix.process_tree import identify, is_abandoned, look_at, new_tag, running_commands

Listener = connections.Listener
connect_to = connections.connect_to

keep_freed_memory = daemon.keep_freed_memory
raise_open_file_limit = daemon.raise_open_file_limit
start_daemon = daemon.start_daemon
take_over = daemon.take_over
wait_for_exit = daemon.wait_for_exit

FileLock = files.FileLock
FolderWatch = files.FolderWatch
birth_time = files.birth_time
machine_settings_folder = files.machine_settings_folder
real_path = files.real_path
remove_tree = files.remove_tree
try_lock = files.try_lock
try_lock_folder = files.try_lock_folder
user_home = files.user_home
usual_program_folders = files.usual_program_folders

away_from_terminal = processes.away_from_terminal
command_for = processes.command_for
describe_exit = processes.describe_exit
find_program = processes.find_program
jobs_left = processes.jobs_left
posix_shell = processes.posix_shell
spawn_tree = processes.spawn_tree
stop_abandoned = processes.stop_abandoned
stop_commands = processes.stop_commands
stop_tree = processes.stop_tree
variable_name = processes.variable_name

OUTPUT_ENCODING = stdio.OUTPUT_ENCODING
fresh_terminal_input = stdio.fresh_terminal_input
is_closed_pipe = stdio.is_closed_pipe
may_have_input = stdio.may_have_input
pipe_waiter = stdio.pipe_waiter
read_waiting = stdio.read_waiting
stop_requests = stdio.stop_requests
suspend = stdio.suspend
take_stdio = stdio.take_stdio
widen_pipe = stdio.widen_pipe


def default_home() -> Path:
    return Path(os.environ.get("EYRIE_HOME") or "~/.eyrie").expanduser().absolute()
