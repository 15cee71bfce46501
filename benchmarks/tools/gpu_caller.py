"""A Python caller of `best_model`, for `make gpu-check`. Prints where it predicts, what, and what memory that takes."""

import json

import numpy as np

import nas_runner
from nas_runner.diagnosis.telemetry.gpu import Gpus


def free_mb():
    with Gpus() as gpus:
        return sum(gpus.load(uuid).free_bytes for uuid in gpus.visible()) / 1e6


before = free_mb()
model = nas_runner.best_model("plain")
outputs = model.predict_on_batch(np.load("rows.npy")).ravel().tolist()
device = str(model.weights[-1].value.device)
print(json.dumps({"device": device, "outputs": outputs, "taken_mb": before - free_mb(), "free_mb": before}))
