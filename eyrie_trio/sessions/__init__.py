"""Sessions: giving them work, answering their agents and following their logs. `live/` runs the agents."""
