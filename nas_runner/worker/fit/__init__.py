"""Train one model: feed it, step it, follow its epochs and checkpoint it."""
