"""The rows that clients see, and the queries on each."""
