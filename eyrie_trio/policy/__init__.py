"""Matches a tool call against the rules of a policy. Nothing here waits, or knows of an agent."""
