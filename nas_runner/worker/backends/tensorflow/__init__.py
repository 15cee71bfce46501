"""TensorFlow: a pass as one graph, its speed-ups, `tf.data`, and the formats that only it can write."""
