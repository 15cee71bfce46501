"""With simulated trials, how many workers one supervisor keeps busy, and how fast a large study is shown.

python -m benchmarks.scale workers 64 128 256 [--pruner none]
python -m benchmarks.scale views
python -m benchmarks.scale trials
"""

import argparse
import sys
import tempfile
from pathlib import Path

import nas_runner
from benchmarks.measure import NAS_RUNNER, measure, print_machine, print_table

SEARCH = [sys.executable, "-m", "benchmarks.tools.simulated", "search", "mlp", "--quiet"]
SECONDS, SETTLING_SECONDS = 80, 30


def busy_share(workers, pruner):
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--workers", workers, "--timeout", SECONDS, "--epochs", 30, "--pruner", pruner]
        measure([*SEARCH, *map(str, flags)], folder, TRIAL_SECONDS=30)
        epochs = nas_runner.timings("mlp", storage=f"sqlite:///{folder}/studies/studies.db")
    start = epochs.ended_at.min() + SETTLING_SECONDS
    window = SECONDS - SETTLING_SECONDS - 10
    return epochs.seconds[epochs.ended_at.between(start, start + window)].sum() / (workers * window)


def views():
    with tempfile.TemporaryDirectory() as folder:
        measure([*SEARCH, "--trials=1000", "--epochs=100", "--workers=4", "--pruner=none"], folder, TRIAL_SECONDS=0.01)
        seconds = {verb: measure([*NAS_RUNNER, verb, "mlp"], folder).seconds for verb in ("show", "report", "diagnose")}
        size = Path(folder, "report.html").stat().st_size / 1e6
    return [*([f"`{verb}`", f"{value:.1f} s"] for verb, value in seconds.items()), ["the report", f"{size:.1f} MB"]]


def listing(count=10_000):
    """Time `trials` beside Optuna's own table of the same study."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--trials={count}", "--epochs=1", "--workers=4", "--pruner=none", "--sampler=random"]
        measure([*SEARCH, *flags], folder, TRIAL_SECONDS=0.001)
        plain = "import optuna; optuna.load_study(study_name='mlp', storage='sqlite:///studies/studies.db')"
        commands = {
            "`trials`": [*NAS_RUNNER, "trials", "mlp"],
            "`show`": [*NAS_RUNNER, "show", "mlp"],
            "Optuna's `trials_dataframe`": [sys.executable, "-c", f"{plain}.trials_dataframe()"],
        }
        return [[name, f"{measure(command, folder).seconds:.1f} s"] for name, command in commands.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["workers", "views", "trials"])
    parser.add_argument("counts", nargs="*", type=int, default=[64, 128, 256])
    parser.add_argument("--pruner", default="median")
    arguments = parser.parse_args()
    print_machine()
    if arguments.what == "views":
        print_table(["1,000 trials and 100,000 epochs", ""], views())
    elif arguments.what == "trials":
        print_table(["10,000 trials", ""], listing())
    else:
        print_table(["workers", "busy"], [[n, f"{busy_share(n, arguments.pruner):.1%}"] for n in arguments.counts])


if __name__ == "__main__":
    main()
