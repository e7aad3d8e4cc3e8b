"""A live session: one nursery with a provider task, a coalescer task and a writer task."""
