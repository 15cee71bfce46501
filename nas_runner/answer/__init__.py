"""After a search: retrain the winner, export it, and predict and score with it. Never imports Keras."""
