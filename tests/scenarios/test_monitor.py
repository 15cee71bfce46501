"""`nas_runner.Monitor` in a plain `fit`."""

import gc
import threading
import time
import weakref
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import nas_runner
from nas_runner.diagnosis.monitoring.history import History, history_of

X = np.random.default_rng(0).standard_normal((160, 4), dtype=np.float32)
Y = X[:, :1]


@pytest.fixture(autouse=True)
def no_earlier_fits():
    history_of.cache_clear()


def plain(**options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dropout(0.2), keras.layers.Dense(1)])
    model.compile("adam", "mse", **options)
    return model


class OwnStep(keras.Model):
    """It has no `call`, as a GAN often has none."""

    def __init__(self):
        super().__init__()
        self.total = self.add_weight(shape=(), initializer="zeros")
        self.compile("sgd")

    def train_step(self, data):
        self.total.assign_add(tf.reduce_sum(data[0]))
        return {"total": self.total}


def causes(monitor):
    return [finding["cause"] for finding in monitor.diagnose()["findings"]]


@pytest.mark.parametrize(
    "make",
    [plain, lambda: plain(steps_per_execution=2), lambda: plain(run_eagerly=True), OwnStep],
    ids=["plain", "several steps a call", "eager", "its own step"],
)
def test_it_changes_nothing_and_leaves_nothing(make, caplog):
    def trained(*callbacks):
        model = make()
        model.fit(X, Y, epochs=4, shuffle=False, verbose=0, callbacks=list(callbacks))
        return model

    monitor, collector_hooks = nas_runner.Monitor(), list(gc.callbacks)
    watched, unwatched = trained(monitor), trained()
    np.testing.assert_equal(watched.get_weights(), unwatched.get_weights())
    assert type(watched.train_function) is type(unwatched.train_function)
    assert gc.callbacks == collector_hooks
    assert monitor.diagnose()["verdict"] != "insufficient-evidence"
    assert "could not diagnose" not in caplog.text
    assert list(Path().iterdir()) == []


def test_a_stall_is_warned_of_with_its_line_and_followed_up(caplog, capsys):
    class Upload(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            # No pause afterwards, so that a busy machine cannot make the stall seem to last.
            self.pause = 0.03 if epoch < 10 else 0.4 if epoch < 17 else 0

        def on_train_batch_end(self, batch, logs=None):
            time.sleep(self.pause)

    monitor = nas_runner.Monitor()
    plain().fit(X, Y, epochs=23, verbose=0, callbacks=[Upload(), monitor])
    diagnosis = monitor.diagnose()
    finding = diagnosis["findings"][0]
    assert (finding["cause"], finding["first_index"]) == ("slow-callback", 10)
    assert "Upload.on_train_batch_end, at test_monitor.py line" in finding["evidence"]
    assert "slow-callback: In fit 0" in caplog.text
    assert ("slow-callback", "over") in [(warning["cause"], warning["status"]) for warning in diagnosis["warnings"]]
    assert "Degraded." in capsys.readouterr().err


def test_a_stall_in_a_python_function_inside_the_step_is_named():
    epochs = []

    def work():
        time.sleep(0.3 if 10 <= len(epochs) < 14 else 0.03)
        return np.float32(0)

    class Slow(OwnStep):
        def train_step(self, data):
            return {"loss": tf.numpy_function(work, [], tf.float32)}

    monitor, count = nas_runner.Monitor(), keras.callbacks.LambdaCallback(on_epoch_end=lambda n, _: epochs.append(n))
    Slow().fit(X, Y, epochs=18, verbose=0, callbacks=[count, monitor])
    assert "python-in-step" in causes(monitor)


def test_a_hiccup_early_in_a_fit_is_no_alarm(caplog):
    pause = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: time.sleep(0.3 if 5 <= epoch < 8 else 0.03))
    monitor = nas_runner.Monitor()
    plain().fit(X, Y, epochs=12, verbose=0, callbacks=[pause, monitor])
    assert "slow-callback" not in causes(monitor)
    assert "slow-callback" not in caplog.text


def test_a_starved_model_is_told_so_without_a_searchs_flags():
    def batches():
        for _ in range(5):
            time.sleep(0.2)
            yield X, Y

    signature = (tf.TensorSpec(X.shape), tf.TensorSpec(Y.shape))
    data, monitor = tf.data.Dataset.from_generator(batches, output_signature=signature), nas_runner.Monitor()
    plain().fit(data.repeat(), steps_per_epoch=5, epochs=4, shuffle=False, verbose=0, callbacks=[monitor])
    assert "input-bound" in causes(monitor)
    assert all("--" not in finding["advice"] for finding in monitor.diagnose()["findings"])


def test_fits_are_compared_whichever_monitor_watched_them_and_no_model_is_kept():
    leaked, pause = [], keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: time.sleep(0.3))
    first = None
    for _ in range(6):
        leaked.append(b"x" * 100_000_000)
        model, monitor = plain(), nas_runner.Monitor()
        model.fit(X, Y, epochs=2, verbose=0, callbacks=[pause, monitor])
        first = first or weakref.ref(model)
    assert "memory-growth" in causes(monitor)
    keras.backend.clear_session()
    assert first() is None


def test_a_fit_that_raises_does_not_spoil_the_next():
    model, hooks = plain(), list(gc.callbacks)
    failing = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.fit(X, Y, verbose=0, callbacks=[nas_runner.Monitor(), failing])
    monitor = nas_runner.Monitor()
    thread = threading.Thread(target=model.fit, args=(X, Y), kwargs={"verbose": 0, "callbacks": [monitor]})
    model.fit(X, Y, epochs=4, verbose=0, callbacks=[monitor])
    thread.start()
    thread.join()
    assert gc.callbacks == hooks
    assert int(model.optimizer.iterations) == 6 * 5


def test_a_fault_in_the_diagnosis_does_not_end_the_training(monkeypatch, caplog):
    monkeypatch.setattr(History, "is_check_due", lambda *_, **__: True)
    monkeypatch.setattr(History, "diagnose", lambda *_: 1 / 0)
    history = plain().fit(X, Y, epochs=2, verbose=0, callbacks=[nas_runner.Monitor()])
    assert history.epoch == [0, 1]
    assert "could not diagnose this fit" in caplog.text
