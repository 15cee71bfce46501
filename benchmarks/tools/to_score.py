"""Search the wide space in tuned Optuna, with TPE and the median pruner, and note each epoch's validation loss."""

import sys
from pathlib import Path

import keras
import numpy as np
import optuna
import tensorflow as tf
import wide_space as space

from nas_runner.data.manifest import Manifest

epochs, seed = map(int, sys.argv[1:])
manifest = Manifest.read(Path("data"))
train, validation = ([np.load(f"data/{split}.{part}.npy") for part in "xy"] for split in ("train", "validation"))
spec = manifest.spec(Path("data"), manifest.rows["train"], epochs)


def objective(trial):
    def report(epoch, logs):
        with Path("losses").open("a") as file:
            print(logs["val_loss"], file=file)
        trial.report(logs["val_loss"], epoch)
        if trial.should_prune():
            raise optuna.TrialPruned

    keras.backend.clear_session()
    keras.utils.set_random_seed(1000 * seed + trial.number)
    model, options = space.build(trial, spec), space.fit_options(trial, spec)
    model.steps_per_execution = min(32, spec.rows // options["batch_size"])
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=report)]
    history = model.fit(*train, validation_data=validation, epochs=epochs, callbacks=callbacks, verbose=0, **options)
    return min(history.history["val_loss"])


tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads(1)
sampler = optuna.samplers.TPESampler(seed=seed)
optuna.load_study(study_name="peer", storage="sqlite:///optuna.db", sampler=sampler).optimize(objective)
