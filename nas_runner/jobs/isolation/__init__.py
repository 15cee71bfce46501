"""Run a job in another process and stream its messages. Knows nothing of what the job does."""
