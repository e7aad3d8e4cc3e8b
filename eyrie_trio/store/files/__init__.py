"""The files that a home keeps for each session."""
