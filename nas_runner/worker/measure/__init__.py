"""Measure a model, its epochs and its process."""
