"""Write a model in each format that `export` offers, and run it in that format's own runtime."""
