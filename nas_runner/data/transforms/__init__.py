"""Turn raw inputs into the numbers that a model is given."""
