"""A workload in KerasTuner. Prints the best loss."""

import os

import keras
import keras_tuner

from benchmarks.tools.plain_fit import data, workload

keras.utils.set_random_seed(int(os.environ["SEED"]))
tuner = keras_tuner.GridSearch(
    lambda hp: workload.model(workload.CONFIGS[hp.Choice("config", list(range(len(workload.CONFIGS))))]), "val_loss"
)
train, validation = data()
tuner.search(*train, validation_data=validation, epochs=workload.EPOCHS, batch_size=workload.BATCH_SIZE, verbose=0)
print(tuner.oracle.get_best_trials()[0].score)
