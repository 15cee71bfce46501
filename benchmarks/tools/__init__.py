"""The same workload in each tool. `WORKLOAD` and `SEED` come from the environment."""
