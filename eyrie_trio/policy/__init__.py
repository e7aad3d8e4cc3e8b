"""Matches a tool call against the rules of a policy. The code is the same for every agent."""
