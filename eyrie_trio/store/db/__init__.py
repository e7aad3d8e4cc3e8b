"""SQLite itself: the connection, the schema, and what all tables share."""
