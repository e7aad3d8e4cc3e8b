"""The board: projects, tasks, repos, labels and worktrees; making and deleting sessions; the reaper."""
