"""One adapter for each kind of space: how it is imported, and how one of its trials is run."""
