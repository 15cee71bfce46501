"""The samplers that `--sampler` chooses from, one a file."""
