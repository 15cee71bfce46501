"""PyTorch: nothing is compiled, but a small step is recorded and replayed."""
