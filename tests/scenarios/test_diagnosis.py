"""Diagnosis of studies: series recorded in the fault lab, and real searches with their remedies."""

import datetime
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import optuna
import pytest
from helpers import DENSE, STORAGE, TESTS, cli, endings_of, slow_cases, start_cli, trials_of, wait_until, write_space

import nas_runner
from benchmarks.lab import cases, run
from nas_runner.diagnosis.detectors.evidence import Evidence
from nas_runner.diagnosis.detectors.memory import growth_across_trials
from nas_runner.diagnosis.detectors.replay import conclude
from nas_runner.diagnosis.detectors.study import diagnose_study, find_all
from nas_runner.diagnosis.monitoring import slow_host
from nas_runner.diagnosis.monitoring.search_monitor import SearchMonitor
from nas_runner.diagnosis.reruns.replay import replay
from nas_runner.diagnosis.telemetry.probe import Timing
from nas_runner.store.database import Database
from nas_runner.store.location import Location


def recorded(name):
    (path,) = (TESTS / "recordings").glob(f"{run.file_stem(name)}-[0-9]*.json.gz")
    return run.evidence_in(run.load(path)), cases.onset(name, int(path.name.split(".")[0].split("-")[-1]))


@pytest.mark.parametrize("name", cases.FAULTS)
def test_a_planted_fault_is_named_with_its_onset(name):
    evidence, onset = recorded(name)
    (finding,) = diagnose_study(evidence, [])["findings"]
    assert finding["cause"] == cases.FAULTS[name].cause
    assert abs(finding["first_trial"] - onset) <= 2
    assert finding["seconds_lost"] > 0 or finding["cause"] == "memory-growth"
    assert "nan" not in finding["evidence"].split()


@pytest.mark.parametrize("name", [*cases.CONTROLS, *cases.UNDER_FORK])
def test_a_healthy_study_is_left_alone(name):
    assert diagnose_study(recorded(name)[0], [])["verdict"] == "healthy"


@pytest.mark.parametrize("last", [99, 115])
def test_a_few_noisy_trials_at_the_end_are_no_worn_process(last):
    evidence, _ = recorded("200 equal trials")
    epochs, readings = (table[table.trial <= last] for table in (evidence.epochs, evidence.readings))
    assert find_all(Evidence(evidence.trials.loc[:last], epochs, readings)) == []


@pytest.mark.parametrize("creeping", [4, 7, 15])
@pytest.mark.parametrize("leaking", [2, 3, 6])
def test_a_slow_creep_is_no_part_of_the_leak_that_follows(creeping, leaking):
    evidence, _ = recorded("200 equal trials")
    sizes = 260 + np.cumsum([0] + [4.5] * creeping + [55] * leaking)
    trials = evidence.trials.head(len(sizes)).assign(process_age=range(len(sizes)), slot=0)
    readings = evidence.readings.assign(memory_mb=evidence.readings.trial.map(dict(enumerate(sizes))))
    onsets = [min(finding.lost) for finding in growth_across_trials(Evidence(trials, evidence.epochs, readings))]
    assert onsets == ([creeping] if leaking >= 3 else [])


def test_steal_is_sized_and_put_into_words():
    (finding,) = diagnose_study(recorded("steal")[0], [])["findings"]
    assert finding["slowdown"] == pytest.approx(6, rel=0.25)
    assert "in a fresh process too. The hypervisor withholds" in finding["evidence"]
    assert finding["numbers"]["steal_share"]["during"] == pytest.approx(5 / 6, abs=0.1)


def test_without_counters_a_slow_machine_is_found_but_no_cause_is_made_up():
    evidence, _ = recorded("competing processes")
    blind = evidence.readings.assign(**dict.fromkeys(("others_cores", "run_queue_seconds", "steal_share"), np.nan))
    result = diagnose_study(Evidence(evidence.trials, evidence.epochs, blind), [])
    assert [finding["cause"] for finding in result["findings"]] == ["unexplained"]
    assert {"steal time", "run-queue wait", "GPU"} <= set(result["not_measurable"])


@pytest.mark.parametrize(("utilisation", "is_found"), [(np.nan, True), (0.5, False)])
def test_a_trial_that_slows_as_the_search_puts_more_on_its_gpu_is_healthy(utilisation, is_found):
    evidence, _ = recorded("stalled steps")
    rising = evidence.readings.assign(concurrency=np.arange(len(evidence.readings)), gpu_utilisation=utilisation)
    assert bool(diagnose_study(Evidence(evidence.trials, evidence.epochs, rising), [])["findings"]) == is_found


def test_another_machine_is_no_slowdown():
    evidence, onset = recorded("steal")
    moved = evidence.trials.assign(host=np.where(evidence.trials.index < onset - 2, "fast", "slow"))
    kept = moved[(moved.index < onset - 2) | (moved.index > onset)]
    epochs, readings = (table[table.trial.isin(kept.index)] for table in (evidence.epochs, evidence.readings))
    assert diagnose_study(Evidence(kept, epochs, readings), [])["findings"] == []


@pytest.mark.parametrize(("seconds", "causes"), [(9, []), (12, ["slow-start"])])
def test_a_slow_start_takes_ten_seconds(seconds, causes):
    evidence, _ = recorded("mixed batch sizes")
    evidence.trials.loc[3, "trace_seconds"] = seconds
    assert [finding["cause"] for finding in diagnose_study(evidence, [])["findings"]] == causes


@pytest.mark.parametrize(
    ("late_then", "early_now", "late_now", "conclusion"),
    [(6, 6, 6, "machine"), (6, 1, 1, "recovered"), (6, 1, 6, "models"), (1, 1.1, 0.9, "none")],
)
def test_what_a_replay_means(late_then, early_now, late_now, conclusion):
    early, late = (
        {"recorded_seconds": then, "replayed_seconds": now} for then, now in ((1, early_now), (late_then, late_now))
    )
    assert conclude(early, late)["conclusion"] == conclusion


def plain_study(rows):
    study, clock = optuna.create_study(storage="sqlite:///plain.db", study_name="p"), datetime.datetime(2025, 1, 1)
    for units, seconds in rows:
        trial = optuna.create_trial(
            value=0, params={"units": units}, distributions={"units": optuna.distributions.IntDistribution(1, 9999)}
        )
        trial.datetime_start, trial.datetime_complete = clock, (clock := clock + datetime.timedelta(seconds=seconds))
        study.add_trial(trial)
    before = Path("plain.db").read_bytes()
    result = nas_runner.diagnose("p", storage="sqlite:///plain.db")
    assert Path("plain.db").read_bytes() == before
    return result["verdict"], [finding["first_trial"] for finding in result["findings"]]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(32 + n % 5, 10 if n < 12 else 60) for n in range(20)], ("degraded", [12])),
        ([(32 + n % 5, 10 + n % 2) for n in range(20)], ("healthy", [])),
        ([(round(10 * 1.3**n), 1.3**n) for n in range(20)], ("insufficient-evidence", [])),
        ([(32, 10)] * 3, ("insufficient-evidence", [])),
        ([], ("insufficient-evidence", [])),
    ],
)
def test_a_study_of_plain_optunas_gets_what_its_durations_allow(rows, expected):
    assert plain_study(rows) == expected


WEARING = """
    import time, numpy as np
    kept = []

    def build(trial, spec):
        {fault}
        return dense(spec)

    def fit_options(trial):
        pause = 0.03 + 0.3 * kept.count("slow")
        return {{"callbacks": [keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: time.sleep(pause))]}}
"""


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        *slow_cases(("kept.append(b'x' * 80_000_000)", "memory-growth")),
        ("kept.extend(['slow'] * (trial.number == 3))", "process-degradation"),
    ],
)
def test_a_worn_worker_is_replaced_and_the_finding_stays_on_record(tiny_npz, capsys, fault, cause):
    space = write_space(DENSE, WEARING.format(fault=fault))
    options = {"trials": 7, "epochs": 4, "workers": 1, "pruner": "none", "isolation": "clear-session"}
    health = nas_runner.search(space, study="s", data=tiny_npz, **options)["health"]
    assert f"Warning: {cause}:" in capsys.readouterr().err
    (finding,) = (finding for finding in health["findings"] if finding["cause"] == cause)
    # On a busy machine the fresh worker can seem slow too, and be replaced in its turn.
    assert {remedy["action"] for remedy in finding["remedies"]} == {"replaced-worker"}
    worn = [trial for trial in finding["trials"] if trial <= finding["remedies"][0]["trial"]]
    assert not finding["ongoing"]
    assert "the worker was replaced" in cli("diagnose", "s").stdout
    if cause == "process-degradation":
        with Database(Location.parse(STORAGE)) as database:  # of this finding, even if the machine was busy too
            late = replay(database.get("s"), [finding | {"trials": worn}])["late"]
        assert late["trial"] == worn[-1]
        assert late["replayed_seconds"] < late["recorded_seconds"] / 2
        assert len(trials_of()) == 7


@pytest.mark.cold
@pytest.mark.slow
def test_the_search_stops_while_others_hold_its_core(tiny_npz):
    core = {min(os.sched_getaffinity(0))}
    write_space(DENSE, "def build(trial, spec):\n    open(f'began-{trial.number}', 'w')\n    return dense(spec)")

    def on_the_core():
        os.sched_setaffinity(0, core)

    def until(words):
        assert any(words in line for line in search.stderr)

    arguments = ["--data", tiny_npz, "--study", "s", "--trials", 60, "--epochs", 2, "--on-slow-host", "stop"]
    rivals = []
    try:
        with start_cli("search", "space.py", *arguments, preexec_fn=on_the_core) as search:
            wait_until(lambda: Path("began-4").exists() or search.poll() is not None)
            spin = [sys.executable, "-c", "while True: pass"]
            rivals = [subprocess.Popen(spin, preexec_fn=on_the_core, start_new_session=True) for _ in range(3)]
            until("Nothing is lost")
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()
    assert search.returncode == 1
    marked = nas_runner.timings("s", by="trial").set_index("trial").slow_host
    assert marked.any()
    assert not marked[0]
    assert [remedy["action"] for remedy in nas_runner.diagnose("s", storage=STORAGE)["remedies"]] == ["stopped"]
    assert set(endings_of()) <= {"completed", None}


def test_waiting_holds_new_trials_back_until_the_probe_is_sound(scripted, monkeypatch, capsys):
    slow = find_all(recorded("steal")[0])
    probes = []

    def probe(seconds, core):
        probes.append(len(trials_of()))
        return Timing(1, 0.001, seconds * (6 if len(probes) < 3 else 1), seconds)

    def check(monitor, running):
        monitor.findings = slow if running and not probes else []
        if monitor.findings:
            Path("noticed").touch()

    monkeypatch.setattr(SearchMonitor, "check", check)
    monkeypatch.setattr(slow_host, "run_probe", probe)
    monkeypatch.setattr(slow_host, "FIRST_PAUSE_SECONDS", 0.2)
    scripted("while not os.path.exists('noticed'): time.sleep(0.02)\nyield 1", trials=8, on_slow_host="wait")
    assert len(probes) == 3
    assert probes[0] == probes[2] < 8
    assert endings_of() == ["completed"] * 8
    assert [trial.user_attrs.get("slow_host") for trial in trials_of()].count(True) == 1
    assert "recovered" in capsys.readouterr().err


def test_among_several_hosts_only_the_one_that_turns_slow_is_named():
    def on_host(recording, host, offset, pace):
        def moved(rows):
            return [row | {"trial": 2 * row["trial"] + offset, "host": host} for row in rows]

        readings = moved(recording["readings"])
        for row in readings:
            row["sensors"] = row["sensors"] | {
                name: pace * row["sensors"][name] for name in ("probe_seconds", "canary_seconds")
            }
        return {"trials": moved(recording["trials"]), "epochs": moved(recording["epochs"]), "readings": readings}

    healthy, slowed = (run.load(TESTS / "recordings" / f"{name}-2.json.gz") for name in ("mixed-batch-sizes", "steal"))
    first, second = on_host(healthy, "an old kind", 0, 3), on_host(slowed, "a throttled one", 1, 1)
    both = {name: first[name] + second[name] for name in first} | {"runs": healthy["runs"]}
    (finding,) = diagnose_study(run.evidence_in(both), [])["findings"]
    assert "The host is a throttled one." in finding["evidence"]
    assert all(trial % 2 for trial in finding["trials"])
