"""The host's names that need Trio. Each system has a private package that supplies them all."""

import sys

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
remove_tree = files.remove_tree
try_lock = files.try_lock
try_lock_folder = files.try_lock_folder
user_home = files.user_home
usual_program_folders = files.usual_program_folders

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

fresh_terminal_input = stdio.fresh_terminal_input
pipe_waiter = stdio.pipe_waiter
read_waiting = stdio.read_waiting
stop_requests = stdio.stop_requests
suspend = stdio.suspend
take_stdio = stdio.take_stdio
widen_pipe = stdio.widen_pipe
