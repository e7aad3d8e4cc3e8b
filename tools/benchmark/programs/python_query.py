"""Runs the Python SDK's `query` for each prompt on stdin, and prints the seconds until its first word."""

import asyncio
import sys
import time

from claude_agent_sdk import ClaudeAgentOptions, query
from claude_agent_sdk.types import StreamEvent


async def main(agent, cwd):
    options = ClaudeAgentOptions(  # As the daemon starts it in a project that is not trusted.
        cli_path=agent,
        cwd=cwd,
        include_partial_messages=True,
        system_prompt={"type": "preset", "preset": "claude_code"},
        setting_sources=["user"],
    )
    while prompt := await asyncio.to_thread(sys.stdin.readline):
        began = time.perf_counter()
        waits = [
            time.perf_counter() - began
            async for message in query(prompt=prompt, options=options)
            if isinstance(message, StreamEvent) and message.event.get("delta", {}).get("text")
        ]
        print(waits[0], flush=True)


asyncio.run(main(*sys.argv[1:]))
