"""The home on disk: SQLite, raw files and uploads. Plain functions that never await."""
