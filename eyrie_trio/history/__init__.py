"""History that users own: search, forks, archives, Markdown, and the agents' own conversations.

All of it reads and writes in short steps and yields between them, so a large log stalls no other session.
"""
