"""Live sessions: a nursery each, with a provider task, a coalescer task and a writer task."""
