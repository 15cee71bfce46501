"""Check all that needs a real GPU, and print a table for the docs: make gpu-check

It runs from the checkout, on the backend that KERAS_BACKEND names or else on the first that is installed.
With `--without-gpu` it runs on the CPU, and leaves out the checks that only a card can pass.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import optuna

import nas_runner
from benchmarks import workloads
from benchmarks.measure import NAS_RUNNER, ROOT, environment, measure, print_machine, print_table
from nas_runner.diagnosis.telemetry.capacity import usable_cores
from nas_runner.diagnosis.telemetry.gpu import Gpus
from nas_runner.options.backends import VARIABLE, installed_backend, usual_backend

TOOLS = ROOT / "benchmarks" / "tools"
PEERS_TRIALS = 4
WANTED_GAIN = 5
GROWING = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def run(*command, **variables):
    return measure([*map(str, command)], Path.cwd(), limit_seconds=150, **variables)


@cache
def search(study, trials, epochs):
    options = ["--study", study, "--trials", trials, "--epochs", epochs, "--workers", 1, "--seed", 0]
    run(*NAS_RUNNER, "search", TOOLS / "gpu_space.py", *options, "--pruner", "none", CHECK=study)
    return study


def plain():
    return search("plain", 4, 4)


def attributes():
    trials = optuna.load_study(study_name=plain(), storage="sqlite:///studies/studies.db").trials
    return [own.user_attrs for own in trials if "device" in own.user_attrs]


def is_gpu(device):
    return "GPU" in device or "cuda" in device


def has_gpu():
    with Gpus() as gpus:
        return bool(gpus.visible())


def causes(study):
    return [finding["cause"] for finding in nas_runner.diagnose(study)["findings"]]


def placement():
    with Gpus() as gpus:
        visible = gpus.visible()
    trials = attributes()
    placed = sum(is_gpu(own["device"]) and own["sees"] in visible for own in trials)
    return placed == len(trials) > 0, f"{placed} of {len(trials)} trials ran on a GPU and saw no other"


def fork_after_import():
    processes, parents = map(set, zip(*(own["process"] for own in attributes()), strict=True))
    seconds = nas_runner.timings(plain(), by="trial").import_seconds[1:].max()
    passed = len(processes) == 3 and len(parents) == 1 and seconds < 2
    return passed, f"{len(processes)} processes from one import; a later trial waited at most {seconds:.2f} s for it"


def memory_returned():
    used = nas_runner.timings(plain(), by="reading").query("trial != 1").groupby("trial").gpu_memory_mb
    growth, held = used.first().max() - used.first().iloc[0], (used.max() - used.first()).min()
    return growth < 200 and held > 1000, f"each trial took at least {held:,.0f} MB, and {growth:,.0f} MB stayed taken"


def out_of_memory():
    endings = nas_runner.timings(plain(), by="trial").ending.tolist()
    return endings == ["completed", "out-of-memory", "completed", "completed"], ", ".join(endings)


def readings():
    fields = {"memory_mb": "memory.used", "celsius": "temperature.gpu", "clock_mhz": "clocks.sm", "watts": "power.draw"}
    stored = nas_runner.timings(plain(), by="reading")[[f"gpu_{name}" for name in ("utilisation", *fields)]]
    with Gpus() as gpus:
        uuid = gpus.visible()[0]
        query = ["nvidia-smi", f"--id={uuid}", f"--query-gpu={','.join(fields.values())}"]
        said = run(*query, "--format=csv,noheader,nounits").output
        (ours,) = gpus.read(os.getpid(), [], uuid)
    theirs = dict(zip(fields, map(float, said.split(",")), strict=True))
    theirs["memory_mb"] *= 2**20 / 1e6
    agree = all(abs(ours[name] - theirs[name]) <= max(5, 0.25 * theirs[name]) for name in fields)
    pairs = ", ".join(f"{name} {ours[name]:,.0f} and {theirs[name]:,.0f}" for name in fields)
    return agree and stored.notna().all(axis=None), f"ours and nvidia-smi's: {pairs}"


def quick_path_against_fit():
    studies = plain(), search("fit", 1, 4)
    trainers = [nas_runner.show(study)["best"]["trainer"] for study in studies]
    quick, fit = (nas_runner.timings(study).query("trial == 0") for study in studies)
    difference = abs(quick.val_loss.to_numpy() - fit.val_loss.to_numpy()).max()
    gain = fit.seconds.median() / quick.seconds.median()
    passed = trainers[0] != "fit" and trainers[1] == "fit" and difference < 1e-3
    return passed, f"the losses differ by at most {difference:.0e}, and an epoch is {gain:.1f} times as fast"


def starved_card():
    found = causes(search("starved", 1, 4))
    return found == ["input-bound"], f"a generator sleeps before each batch: {', '.join(found) or 'nothing found'}"


def shared_card():
    with subprocess.Popen([sys.executable, TOOLS / "gpu_neighbour.py"], env=environment(**GROWING)) as neighbour:
        try:
            found = causes(search("shared", 1, 100_000))
        finally:
            neighbour.kill()
    return found == ["gpu-contention"], f"another program starts on the card: {', '.join(found) or 'nothing found'}"


def export_predicts():
    np.save("rows.npy", np.random.default_rng(1).standard_normal((32, 64, 4), dtype=np.float32))
    nas_runner.export(plain(), "best.keras")
    expected = nas_runner.predict("best.keras", "rows.npy").probability_1
    caller = json.loads(run(sys.executable, TOOLS / "gpu_caller.py").output.splitlines()[-1])
    difference = np.abs(expected - caller["outputs"]).max()
    is_placed = is_gpu(caller["device"]) and caller["taken_mb"] < 0.25 * caller["free_mb"]
    words = f"`predict` and `best_model` differ by at most {difference:.0e}; that takes {caller['taken_mb']:,.0f} MB"
    return difference < 1e-3 and (is_placed or not has_gpu()), f"{words} on {caller['device']}"


def speed_beside_optuna():
    """Ours is the whole command. The peer is spared its imports and its first trial, since it runs only a few."""
    trials, variables = min(64, 4 * usable_cores()), {"WORKLOAD": "widths", "SEED": 0}
    workloads.write_space("widths", Path.cwd())
    options = ["--study", "speed", "--trials", trials, "--epochs", 20, "--pruner", "none", "--seed", 0]
    seconds = run(*NAS_RUNNER, "search", "space.py", *options, **variables).seconds
    ours = 3600 * (nas_runner.timings("speed", by="trial").ending == "completed").sum() / seconds
    at_once, found = nas_runner.timings("speed", by="reading").concurrency.max(), causes("speed")
    run(sys.executable, TOOLS / "plain_optuna.py", "--trials", PEERS_TRIALS, **variables)
    ends = [own.datetime_complete for own in optuna.load_study(study_name="peer", storage="sqlite:///optuna.db").trials]
    peer = 3600 * (len(ends) - 1) / (ends[-1] - ends[0]).total_seconds()
    words = f"{ours:,.0f} trials an hour, up to {at_once:.0f} at once, against {peer:,.0f} in one Optuna process"
    words += f": {ours / peer:.1f} times" + "".join(f"; the diagnosis found {cause}" for cause in found)
    return ours / peer >= (WANTED_GAIN if has_gpu() else 1), words


CHECKS = {
    "placement": placement,
    "fork after import": fork_after_import,
    "memory is returned between trials": memory_returned,
    "out of memory ends one trial": out_of_memory,
    "NVML's readings": readings,
    "the quick path against `fit`": quick_path_against_fit,
    "a starved card is named": starved_card,
    "a shared card is named": shared_card,
    "an export predicts there": export_predicts,
    "speed beside Optuna": speed_beside_optuna,
}
NEED_A_GPU = (placement, memory_returned, readings, shared_card)


def outcome(check):
    if check in NEED_A_GPU and not has_gpu():
        return "not run", "there is no GPU"
    try:
        passed, measured = check()
    except Exception as error:  # time on a GPU is scarce, so the other checks still run
        passed, measured = False, repr(error)[-600:]
    return "passed" if passed else "FAILED", measured


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--without-gpu", action="store_true")
    parser.add_argument("--only", nargs="+", choices=[check.__name__ for check in CHECKS.values()])
    parser.add_argument("--keep", type=Path, help="work in this new folder, and leave the studies there")
    arguments = parser.parse_args()
    if not has_gpu() and not arguments.without_gpu:
        sys.exit("NVML sees no GPU. Check that nvidia-smi works, and that CUDA_VISIBLE_DEVICES hides none.")
    os.environ[VARIABLE] = os.environ.get(VARIABLE) or installed_backend(usual_backend())
    os.environ["PYTHONPATH"] = environment()["PYTHONPATH"]
    rows, began = [], time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        with contextlib.chdir(folder):
            for name, check in CHECKS.items():
                if not arguments.only or check.__name__ in arguments.only:
                    rows.append([name, *outcome(check)])
                    print(f"{time.monotonic() - began:.0f} s", *rows[-1], sep=": ", file=sys.stderr, flush=True)
    print_machine()
    print_table(["check", f"on {os.environ[VARIABLE]}", "measured"], rows)
    print(f"It took {time.monotonic() - began:.0f} s.")
    sys.exit(any(result == "FAILED" for _, result, _ in rows))


if __name__ == "__main__":
    main()
