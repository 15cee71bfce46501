"""Every patch of another library, and every use of a private name of one. Each is a `Patch`, with a fallback."""
