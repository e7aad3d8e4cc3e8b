"""The search index. It is filled from the log afterwards, never in the transaction that appends to it.

FTS5 holds trigrams of the folded text and only proposes candidates: the text itself decides what matches.
"""
