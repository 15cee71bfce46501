"""Small helpers that know nothing of searches."""
