"""Run one of these spaces in plain Optuna with `clear_session`. Prints each trial's seconds as JSON."""

import importlib
import json
import sys
import time

import keras
import optuna

name, trials, epochs = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
space = importlib.import_module(f"benchmarks.users.{name}")
arrays = None if hasattr(space, "train") else space.load_data()


class Clock(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.began, self.first_step, self.epoch_ends = time.perf_counter(), None, []

    def on_train_batch_end(self, batch, logs=None):
        self.first_step = self.first_step or time.perf_counter() - self.began

    def on_epoch_end(self, epoch, logs=None):
        self.epoch_ends.append(time.perf_counter())


def objective(trial):
    keras.backend.clear_session()
    clock, options = Clock(), getattr(space, "fit_options", lambda _: {})(trial)
    history = space.build(trial).fit(*arrays or [space.train()], epochs=epochs, verbose=0, callbacks=[clock], **options)
    trial.set_user_attr(
        "seconds", {"first_step": clock.first_step, "epoch": clock.epoch_ends[-1] - clock.epoch_ends[-2]}
    )
    return history.history["loss"][-1]


study = optuna.create_study()
study.optimize(objective, n_trials=trials)
print(json.dumps([trial.user_attrs["seconds"] for trial in study.trials]))
