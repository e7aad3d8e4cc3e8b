"""Managed worktrees: making one for a task, merging its work, and saving that work when it is removed."""
