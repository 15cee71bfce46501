"""JAX: its time goes to compiling, so programs are compiled quickly, and once for a search."""
