"""Diagnose a plain `model.fit`, in the caller's own process."""
