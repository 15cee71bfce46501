"""Splits that are functions: open them, cache them, time the wait for them, and advise on their stages."""
