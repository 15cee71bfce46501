"""PyTorch: each operation runs as Python calls it, so nothing is compiled."""
