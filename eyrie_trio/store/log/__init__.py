"""A session's log: appending to it, each event's effect on state, reading it and copying it."""
