"""Linux and macOS. Only `host` imports it."""
