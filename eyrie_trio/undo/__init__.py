"""Undo: records what each turn changed in its checkout, and takes it back. It only reads the repository."""
