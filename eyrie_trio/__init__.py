"""Runs coding agents into one gap-free, durable event log per session.

The public packages are `client`, `testing` and `protocol`; the others may change in any release.
"""

__version__ = "0.3.0"
