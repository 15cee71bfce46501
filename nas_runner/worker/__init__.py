"""All that happens inside a trial's process. The only package that imports Keras."""
