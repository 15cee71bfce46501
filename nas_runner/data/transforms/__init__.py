"""Turn raw inputs into the numbers that a model is given.

Each transform is fitted on the training rows, and has two forms. `encode` is in NumPy, for the trials' arrays.
`layers` is in stock Keras, for the exported model, and imports Keras only when a worker calls it. It takes all the
columns of its kind as one tensor, since a layer for each would make a wide model slow to load. It returns a tensor,
and for each column the places in that tensor of what `encode` gives. For a runtime that holds no
text, `describe` gives what a caller needs to do the same. `examples` makes up raw values to check an export on.
"""
