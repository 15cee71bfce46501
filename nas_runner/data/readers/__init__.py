"""Read the data files that users have, one format a file."""
