"""Recording what each turn changed in its checkout, and taking that back. The repository is only read."""
