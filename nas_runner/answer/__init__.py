"""A study's answer: choose it, retrain it, score it, export it and predict with it. Never imports Keras."""
