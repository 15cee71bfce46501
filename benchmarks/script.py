"""One Optuna script, alone and under nas-runner: python -m benchmarks.script"""

import json
import statistics
import sys
import tempfile

from benchmarks.measure import NAS_RUNNER, ROOT, measure, print_machine, print_table, spread

SCRIPT = ROOT / "benchmarks" / "tools" / "tutorial.py"
REPEATS = 2
COMMANDS = {
    "alone": [sys.executable, str(SCRIPT)],
    "under nas-runner": [*NAS_RUNNER, "search", f"{SCRIPT}:objective", "--json"],
}


def main():
    seconds, scores = ({name: [] for name in COMMANDS} for _ in range(2))
    for name, command in [*COMMANDS.items()] * REPEATS:
        with tempfile.TemporaryDirectory() as folder:
            run = measure(command, folder)
        seconds[name].append(run.seconds)
        scores[name].append(float(run.output) if name == "alone" else json.loads(run.output)["best"]["value"])
    print_machine()
    alone = statistics.median(seconds["alone"])
    rows = [
        [n, spread(seconds[n]), f"{alone / statistics.median(seconds[n]):.1f}", spread(scores[n], 3)] for n in COMMANDS
    ]
    print_table(["the script", "seconds", "speed", "best accuracy"], rows)


if __name__ == "__main__":
    main()
