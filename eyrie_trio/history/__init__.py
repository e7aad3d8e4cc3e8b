"""Search, forks, archives, Markdown, and the conversations in agents' own files.

All of this code works in short steps and yields between them, so a large log stalls no other session.
"""
