"""A typed Trio client of the daemon.

async with connect() as eyrie:
    session = await eyrie.session.create("demo", cwd=os.getcwd())
    run = await eyrie.turn.start(session["id"], "hello")
    async for event in eyrie.follow_run(run):
        print(event)
"""

from eyrie_trio.client.client import Client, connect, connect_over
from eyrie_trio.protocol import EyrieError, Timeline

__all__ = ["Client", "EyrieError", "Timeline", "connect", "connect_over"]
