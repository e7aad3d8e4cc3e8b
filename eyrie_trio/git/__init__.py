"""Running git, and reading what it says about a repository."""
