"""Each command that a summary or an error advises works for that study, as it is printed."""

import re
import shlex

import optuna
import pytest
from helpers import DENSE, cli, write_space

import nas_runner
from nas_runner.diagnosis.detectors.finding import Cause, Explanation, Finding, details
from nas_runner.views.study_words import next_commands

STORAGE = "my studies/other.db"
TIED = """
    def build(trial, spec):
        if trial.number == 2:
            raise ValueError("broken")
        model = dense(spec, trial.suggest_int("units", 2, 30))
        model.compile("sgd", spec.loss, metrics=[keras.metrics.TruePositives(1.0, name="true_positives")])
        return model
"""


def commands_in(message):
    return [shlex.split(line) for line in re.findall("`nas-runner ([^`]*)`", str(message))]


def export_error(study, **options):
    with pytest.raises(nas_runner.UsageError) as error:
        nas_runner.export(study, "best.keras", **options)
    return error.value


def test_advice_names_the_study_and_its_storage_and_spares_a_trial_that_cannot_be_retrained(tiny_npz):
    options = {"trials": 3, "epochs": 1, "keep": 1, "workers": 1, "metric": "val_true_positives"}
    study = nas_runner.search(write_space(DENSE, TIED), study="-a b", storage=STORAGE, data=tiny_npz, **options)
    assert [commands_in(export_error(study, trial=trial)) for trial in (2, 99)] == [[], []]
    (retraining,) = commands_in(export_error(study, trial=1))
    cli(*retraining)
    assert nas_runner.export(study, "best.keras", trial=1)["retrained"]
    (settling,) = commands_in(study["warnings"])
    assert settling == [word for word in retraining if word not in ("--trial", "1")]


def test_a_study_that_trained_no_model_is_not_advised_to_retrain_or_export_one():
    space = write_space("def objective(trial):\n    return 0 * trial.suggest_float('x', 0, 1)")
    ours = nas_runner.search(f"{space}:objective", storage=STORAGE, direction="minimize", trials=2)
    optuna.create_study(study_name="plain", storage=ours["storage"]).optimize(lambda _: 1.0, n_trials=2)
    for study in (ours, nas_runner.show("plain", storage=STORAGE)):
        assert "2 trials tie" in study["warnings"][0]
        assert (commands_in(study["warnings"]), [*next_commands(study)]) == ([], ["compare the trials"])
    assert "did not see it train one" in str(export_error(ours))
    assert commands_in(export_error(ours)) == []


@pytest.mark.parametrize("cause", Cause)
def test_a_finding_says_what_was_seen_only_once(cause):
    finding = Finding(Explanation(cause, "The evidence.", ""), "Epochs take 2.5 s.", 2.0, {1: 1.0}, "step", True)
    assert finding.summary.startswith("Epochs take 2.5 s, ")
    assert details(finding.as_dict()) == "The evidence."
