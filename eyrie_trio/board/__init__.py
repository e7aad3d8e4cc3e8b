"""The board: projects, tasks and labels, where a session goes, and archiving and deleting."""
