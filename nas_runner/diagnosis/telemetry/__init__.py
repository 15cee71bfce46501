"""Read the process, the host and the GPU. An unreadable sensor gives no value, never zero."""
