"""Parse the command line, call the API, print."""
