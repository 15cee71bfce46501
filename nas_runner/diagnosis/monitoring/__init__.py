"""Diagnose a search, or a plain `fit`, while it runs."""
