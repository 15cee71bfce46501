"""What a search has learned about its parameters and its winner, each with a next step."""
