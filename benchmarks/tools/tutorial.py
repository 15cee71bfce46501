"""An ordinary Optuna script, which knows nothing of nas-runner."""

import keras
import optuna
from optuna_integration import KerasPruningCallback
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

x, y = load_digits(return_X_y=True)
x_train, x_valid, y_train, y_valid = train_test_split(x / 16, y, random_state=0)


def objective(trial):
    keras.backend.clear_session()
    model = keras.Sequential([keras.Input((64,))])
    for index in range(trial.suggest_int("layers", 1, 3)):
        model.add(keras.layers.Dense(trial.suggest_int(f"units_{index}", 16, 128, log=True), activation="relu"))
        model.add(keras.layers.Dropout(trial.suggest_float(f"dropout_{index}", 0.0, 0.4)))
    model.add(keras.layers.Dense(10, activation="softmax"))
    optimizer = keras.optimizers.Adam(trial.suggest_float("learning_rate", 1e-4, 1e-2, log=True))
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    pruning = KerasPruningCallback(trial, "val_accuracy")
    model.fit(x_train, y_train, epochs=25, validation_data=(x_valid, y_valid), callbacks=[pruning], verbose=0)
    return model.evaluate(x_valid, y_valid, verbose=0)[1]


study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(n_warmup_steps=10))
study.optimize(objective, n_trials=16)
print(study.best_value)
