"""Groups, machines, and the agents that serve them."""
