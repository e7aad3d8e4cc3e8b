"""Background upkeep of the home: removing what was deleted, and compressing old runs."""
