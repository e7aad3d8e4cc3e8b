"""Runs agents, and translates what they print into events. Each dialect has a folder."""
