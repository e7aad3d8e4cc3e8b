"""Managed worktrees."""

from eyrie_trio.protocol.methods.worktrees import WorktreeMethods
from eyrie_trio.server.handlers.table import handles
from eyrie_trio.store.entities import worktrees

handles(WorktreeMethods.create).by(lambda request: request.workspace.worktrees.create)
handles(WorktreeMethods.list).from_store(worktrees.list_worktrees)
handles(WorktreeMethods.remove).by(lambda request: request.workspace.worktrees.remove)
