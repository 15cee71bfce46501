"""Write a model as Python code that needs only Keras."""
