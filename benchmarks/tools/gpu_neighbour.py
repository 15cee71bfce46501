"""Another user of the card, for `make gpu-check`. It keeps the GPU busy once the file `start` exists."""

import time
from pathlib import Path

import keras

while not Path("start").exists():
    time.sleep(0.05)
matrix = keras.ops.ones((8192, 8192)) / 8192
while True:
    for _ in range(8):
        matrix = keras.ops.matmul(matrix, matrix)
    keras.ops.convert_to_numpy(matrix[0, 0])
    Path("started").touch()
