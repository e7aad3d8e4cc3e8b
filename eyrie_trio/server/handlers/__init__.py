"""What answers each method: one module for each of `protocol/methods/`, and their helpers."""

from eyrie_trio.server.handlers import answers, daemon, history, log, sessions, turns, workspace, worktrees
from eyrie_trio.server.handlers.table import HANDLERS

__all__ = ["HANDLERS", "answers", "daemon", "history", "log", "sessions", "turns", "workspace", "worktrees"]
