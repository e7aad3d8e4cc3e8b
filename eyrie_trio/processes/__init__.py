"""Running programs: finding them, giving them an environment, and stopping all that they started."""
