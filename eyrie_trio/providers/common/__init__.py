"""What all dialects share: running an agent, reading its lines, and the shapes of requests and tool calls."""
