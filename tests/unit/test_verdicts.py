"""What a verdict weighs and says: recorded studies of many families, small losses, and the warnings on the way."""

import numpy as np
import pytest
from helpers import TESTS

from benchmarks.lab import run
from benchmarks.lab.random_cases import drawn
from nas_runner.diagnosis.detectors.evidence import Evidence
from nas_runner.diagnosis.detectors.study import diagnose_study


def recording(seed):
    return run.load(TESTS / "recordings" / "drawn" / f"{seed}.json.gz")


def evidence_of(seed):
    return run.evidence_in(recording(seed))


@pytest.mark.parametrize("seed", [3, 5, 7, 17, 19, 21, 23], ids=lambda seed: drawn(seed).name)
def test_a_small_slowdown_or_a_stall_is_named_in_one_sentence(seed):
    diagnosis = run.diagnosis_of(recording(seed))
    (finding,) = diagnosis["findings"]
    assert finding["cause"] == drawn(seed).cause
    assert ", because " in finding["summary"]
    assert ". " not in finding["summary"]
    assert [warning["cause"] for warning in diagnosis["warnings"]] == [finding["cause"]]
    assert diagnosis["smallest_slowdown"] is None


@pytest.mark.parametrize(("seed", "place"), [(17, "EachBatch.on_train_batch_end"), (23, "hog")])
def test_a_stall_comes_with_the_users_line(seed, place):
    assert f"It was in {place}, at random_space.py line" in run.diagnosis_of(recording(seed))["findings"][0]["evidence"]


@pytest.mark.parametrize(
    ("sensor", "faults_a_second", "cause"),
    [("disk_seconds", 0, "disk-wait"), ("system_seconds", 1e5, "page-faults"), ("system_seconds", 0, "slow-callback")],
)
def test_what_the_kernel_does_inside_a_callback_is_the_cause(sensor, faults_a_second, cause):
    evidence = evidence_of(17)
    seconds = evidence.readings.callback_seconds
    readings = evidence.readings.assign(**{sensor: seconds}, minor_faults=faults_a_second * seconds)
    (finding,) = diagnose_study(Evidence(evidence.trials, evidence.epochs, readings), [])["findings"]
    assert finding["cause"] == cause
    assert "It was in EachBatch.on_train_batch_end" in finding["evidence"]


def test_a_callback_that_sleeps_is_the_cause_though_others_take_the_core_that_it_leaves():
    evidence = evidence_of(17)
    readings = evidence.readings.copy()
    asleep = readings.callback_seconds > 0.3 * readings.interval_seconds
    readings["others_cores"] = np.where(asleep, 1.9, 0.9)
    readings.loc[asleep, "cpu_seconds"] = readings.loc[asleep, "run_queue_seconds"] = 0.03 * readings.interval_seconds
    readings["span_seconds"] = readings.span_seconds.where(~asleep, 2 * readings.span_seconds)
    assert (
        diagnose_study(Evidence(evidence.trials, evidence.epochs, readings), [])["findings"][0]["cause"]
        == "slow-callback"
    )


@pytest.mark.parametrize("seed", [0, 12])
def test_a_healthy_verdict_says_what_it_could_have_seen(seed):
    diagnosis = run.diagnosis_of(recording(seed))
    assert diagnosis["verdict"] == "healthy"
    assert 1.15 <= diagnosis["smallest_slowdown"] < 1.5
    assert ("from a reused process" in diagnosis["notes"][-1]) == (drawn(seed).isolation == "clear-session")


def test_the_same_stall_in_a_long_study_is_a_note_and_its_warning_is_over():
    evidence = evidence_of(17)
    (warned,) = diagnose_study(evidence, [])["findings"]
    evidence.readings.loc[evidence.readings.index[-1], "interval_seconds"] = 600.0
    evidence.readings.loc[evidence.readings.index[-1], "cpu_seconds"] = 600.0
    diagnosis = diagnose_study(Evidence(evidence.trials, evidence.epochs, evidence.readings), [], [warned])
    assert diagnosis["verdict"] == "healthy"
    assert "needs no action (slow-callback)" in diagnosis["notes"][0]
    assert [warning["status"] for warning in diagnosis["warnings"]] == ["over"]


@pytest.mark.parametrize(
    ("seed", "status", "reason"),
    [(5, "confirmed", "among the findings"), (7, "withdrawn", "host-throttling"), (12, "withdrawn", "usual spread")],
)
def test_each_warning_is_followed_up(seed, status, reason):
    (contention,) = diagnose_study(evidence_of(5), [])["findings"]
    (warning,) = diagnose_study(evidence_of(seed), [], [contention])["warnings"]
    assert warning["status"] == status
    assert reason in warning["reason"]


@pytest.mark.parametrize(("megabytes_a_trial", "verdict"), [(12, "healthy"), (50, "degraded")])
def test_a_little_memory_that_stays_is_a_note(megabytes_a_trial, verdict):
    evidence = evidence_of(3)
    readings = evidence.readings.assign(memory_mb=300 + megabytes_a_trial * evidence.readings.trial)
    diagnosis = diagnose_study(Evidence(evidence.trials, evidence.epochs, readings), [])
    assert diagnosis["verdict"] == verdict
    assert "memory-growth" in str(diagnosis)


@pytest.mark.parametrize(("taken_by_others", "causes"), [(0.0, ["input-bound"]), (0.3, [])])
def test_waiting_for_a_core_is_not_waiting_for_input(taken_by_others, causes):
    evidence = evidence_of(12)
    epochs = evidence.epochs.assign(
        **dict.fromkeys(("input_wait_seconds", "fetch_seconds"), 0.4 * evidence.epochs.seconds)
    )
    epochs = epochs.assign(
        first_batch_seconds=0.0,
        **{name: 9 * epochs[name] for name in ("seconds", "input_wait_seconds", "fetch_seconds")},
    )
    queued = 2 * taken_by_others * evidence.readings.interval_seconds
    readings = evidence.readings.assign(others_cores=np.float64(taken_by_others), run_queue_seconds=queued)
    found = diagnose_study(Evidence(evidence.trials, epochs, readings), [])["findings"]
    assert [finding["cause"] for finding in found if finding["cause"] == "input-bound"] == causes
