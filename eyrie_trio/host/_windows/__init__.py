"""Windows 10 and later. Only `host` imports it, and only `shims` can be imported on another system."""
