"""`eyrie acp`: any provider as an Agent Client Protocol agent. It is a client of the shared daemon."""
