"""A search settles a suspected slowdown by running an early trial again, in the aged process and in a fresh one."""

from pathlib import Path

import numpy as np
import pytest
from helpers import DENSE, endings_of, slow_cases, write_space

import nas_runner
from nas_runner.diagnosis.detectors.reruns import conclude, is_settled

WEARING = """
    import time
    trained = []

    def build(trial, spec):
        return dense(spec, units=4 ** (1 + trial.number % 5))

    class Pause(keras.callbacks.Callback):
        def {hook}(self, index, logs=None):
            time.sleep({seconds} * (1.8 if len(trained) >= 4 else 1))
            self.model.stop_training = False  # as a callback with its own rule for stopping would

        def on_train_end(self, logs=None):
            trained.append(1)
            print(file=open("ended", "a"))

    def fit_options(trial):
        return {{"batch_size": 16, "callbacks": [Pause(), keras.callbacks.CSVLogger(f"{{trial.number}}.csv")]}}
"""


def turns(slowdown, seed, count=50):
    """A shared machine, which is half again as slow for a few turns at a time."""
    random = np.random.default_rng(seed)
    machine = 1 + 0.5 * (np.cumsum(random.random(2 * count) < 0.2) % 2)
    seconds = machine * random.lognormal(0, 0.05, 2 * count)
    return (slowdown * seconds[::2]).tolist(), seconds[1::2].tolist()


@pytest.mark.parametrize(("slowdown", "conclusion"), [(1.0, "neither"), (1.05, "neither"), (1.3, "process")])
def test_turns_that_alternate_see_through_a_noisy_machine(slowdown, conclusion):
    assert {conclude(*turns(slowdown, seed), against_record=1.2)[0] for seed in range(200)} == {conclusion}


def test_a_clear_case_is_settled_sooner_than_a_close_one():
    def settled(slowdown):
        return sum(is_settled(*turns(slowdown, seed, count=20)) for seed in range(100))

    assert settled(2.0) > 90 > 20 > settled(1.15)


def test_a_fresh_process_that_is_slow_too_points_to_the_host():
    assert conclude(*turns(1.0, 0), against_record=3.0) == ("host", 3.0)
    assert conclude([], [0.3], against_record=3.0) == ("host", 3.0)


@pytest.mark.parametrize(("hook", "seconds"), [("on_train_batch_end", 0.05), *slow_cases(("on_epoch_end", 0.2))])
def test_a_rerun_proves_a_worn_process_among_unlike_models_and_leaves_no_trace(tiny_npz, hook, seconds):
    space = write_space(DENSE, WEARING.format(hook=hook, seconds=seconds))
    options = {"trials": 7, "epochs": 4, "workers": 1, "pruner": "none", "isolation": "clear-session"}
    health = nas_runner.search(space, study="s", data=tiny_npz, **options)["health"]
    (rerun,) = (rerun for rerun in health["reruns"] if rerun["conclusion"] == "process")
    assert rerun["early_trial"] < 4 <= rerun["trial"]
    assert rerun["suspect_seconds"] > rerun["fresh_seconds"]
    assert "process-degradation" in [finding["cause"] for finding in health["findings"]]
    assert nas_runner.diagnose("s")["reruns"] == health["reruns"]
    assert endings_of() == ["completed"] * 7
    assert Path("ended").read_text() == "\n" * 7
    assert [len(Path(f"{trial}.csv").read_text().splitlines()) for trial in range(7)] == [5] * 7
