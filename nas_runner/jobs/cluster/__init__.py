"""Run trials on a Ray cluster: an isolation for the supervisor, and an agent on each node."""
