"""Slash commands in prompts."""

from eyrie_trio.providers.contract import command_in as command_in
