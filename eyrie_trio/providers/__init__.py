"""Agents: their processes, and one folder per dialect that translates what they say. No storage here."""
