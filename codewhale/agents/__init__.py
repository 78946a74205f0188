"""The tree of agents: starting, stopping and resuming them."""
