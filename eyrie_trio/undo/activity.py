"""The old home of these names, until the tests have followed them."""

from eyrie_trio.undo.attribution import Activity, Span

__all__ = ["Activity", "Span"]
