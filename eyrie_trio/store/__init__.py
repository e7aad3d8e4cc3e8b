"""Everything that a home keeps on disk: SQLite, raw files and uploads. Nothing here awaits."""
