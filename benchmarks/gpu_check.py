"""Check all that needs a real GPU, and print a table for the docs: make gpu-check

With `--without-gpu` it runs on the CPU, where the checks of placement, memory and NVML must fail.
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import optuna

import nas_runner
from benchmarks import speed
from benchmarks.measure import NAS_RUNNER, ROOT, measure, print_machine, print_table
from nas_runner.telemetry.gpu import Gpus

SPACE = ROOT / "benchmarks" / "tools" / "gpu_space.py"


def search(study, trials, **variables):
    options = ["--study", study, "--trials", trials, "--epochs", 5, "--workers", 1, "--seed", 0, "--pruner", "none"]
    measure([*NAS_RUNNER, "search", *map(str, [SPACE, *options])], Path.cwd(), limit_seconds=90, **variables)


def attributes():
    return [
        own.user_attrs for own in optuna.load_study(study_name="plain", storage="sqlite:///studies/studies.db").trials
    ]


def placement():
    with Gpus() as gpus:
        visible = gpus.visible()
    trials = attributes()
    placed = sum("GPU" in own["device"] and own["sees"] in visible for own in trials)
    return placed == len(trials), f"{placed} of {len(trials)} trials ran on a GPU and saw no other"


def fork_after_import():
    processes, parents = map(set, zip(*(own["process"] for own in attributes()), strict=True))
    trials = nas_runner.timings("plain", by="trial")
    seconds = trials.import_seconds[1:].max()
    passed = (
        len(processes) == len(trials) and len(parents) == 1 and (trials.ending == "completed").all() and seconds < 2
    )
    return passed, f"{len(processes)} processes from one import; a later trial waited at most {seconds:.2f} s for it"


def memory_returned():
    used = nas_runner.timings("plain", by="reading").groupby("trial").gpu_memory_mb
    growth, held = used.first().max() - used.first().iloc[0], (used.max() - used.first()).min()
    return growth < 200 and held > 1000, f"each trial took at least {held:,.0f} MB, and {growth:,.0f} MB stayed taken"


def out_of_memory():
    search("large", 3, TOO_LARGE=1)
    endings = nas_runner.timings("large", by="trial").ending.tolist()
    return endings == ["completed", "out-of-memory", "completed"], ", ".join(endings)


def readings():
    tests = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "tests/test_real_gpu.py"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    read = nas_runner.timings("plain", by="reading")[["gpu_utilisation", "gpu_clock_mhz", "gpu_celsius", "gpu_watts"]]
    passed = tests.returncode == 0 and "skipped" not in tests.stdout and read.notna().all(axis=None)
    highest = ", ".join(f"{name} {value:.3g}" for name, value in read.max().items())
    return passed, f"against nvidia-smi: {tests.stdout.splitlines()[-1]}; at most {highest}"


def compiled_against_fit():
    search("fit", 1, THROUGH_FIT=1)
    trainers = [nas_runner.show(study)["best"]["trainer"] for study in ("plain", "fit")]
    compiled, plain = (nas_runner.timings(study).query("trial == 0") for study in ("plain", "fit"))
    difference = abs(compiled.val_loss.to_numpy() - plain.val_loss.to_numpy()).max()
    gain = plain.seconds.median() / compiled.seconds.median()
    passed = trainers == ["compiled", "fit"] and difference < 1e-3
    return passed, f"the losses differ by at most {difference:.0e}, and an epoch is {gain:.1f} times as fast"


def speed_beside_optuna():
    ours, peer = (speed.run_once("conv1d", tool, 0, Path.cwd())["seconds"] for tool in (speed.OURS, "optuna"))
    return ours < peer, f"{ours:.0f} s against {peer:.0f} s for plain Optuna in one process"


CHECKS = {
    "placement": placement,
    "fork after import": fork_after_import,
    "memory is returned between trials": memory_returned,
    "out of memory ends one trial": out_of_memory,
    "NVML's readings": readings,
    "the compiled epoch against `fit`": compiled_against_fit,
    "speed beside Optuna": speed_beside_optuna,
}


def main():
    with Gpus() as gpus:
        if not gpus.visible() and "--without-gpu" not in sys.argv:
            sys.exit("NVML sees no GPU. Check that nvidia-smi works, and that CUDA_VISIBLE_DEVICES hides none.")
    rows = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        search("plain", 4)
        for name, check in CHECKS.items():
            try:
                passed, measured = check()
            except Exception as error:  # time on a GPU is dear, so the other checks still run
                passed, measured = False, repr(error)[-300:]
            rows.append([name, "passed" if passed else "FAILED", measured])
            print(*rows[-1], sep=": ", file=sys.stderr)
    print_machine()
    print_table(["check", "result", "measured"], rows)
    sys.exit(any(result == "FAILED" for _, result, _ in rows))


if __name__ == "__main__":
    main()
