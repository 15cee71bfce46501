"""The model with two inputs that the pipelines here feed."""

import keras

LENGTH = 900


def two_inputs(units, *middle):
    inputs = {name: keras.Input((LENGTH, 1), name=name) for name in "ab"}
    x = keras.layers.Concatenate()([keras.layers.Flatten()(series) for series in inputs.values()])
    for layer in (keras.layers.Dense(units, "relu"), *middle):
        x = layer(x)
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(x))
    model.compile("adam", "binary_crossentropy")
    return model
