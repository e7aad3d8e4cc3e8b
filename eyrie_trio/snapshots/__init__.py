"""What each turn changed in its checkout, and taking that back. The repository itself is only read."""
