"""Opens sessions with the Python SDK. For each prompt on stdin it prints how many messages they all gave."""

import asyncio
import sys
from contextlib import AsyncExitStack

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient


async def turn(client, prompt):
    await client.query(prompt)
    count = 0
    async for _message in client.receive_response():
        count += 1
    return count


async def main(agent, sessions):
    options = ClaudeAgentOptions(cli_path=agent, include_partial_messages=True)
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(ClaudeSDKClient(options)) for _ in range(sessions)]
        while prompt := await asyncio.to_thread(sys.stdin.readline):
            counts = await asyncio.gather(*(turn(client, prompt) for client in clients))
            print(sum(counts), flush=True)


asyncio.run(main(sys.argv[1], int(sys.argv[2])))
