"""What it costs to use a minute's answer, beside Keras's own import: python -m benchmarks.serving FILE [TARGET]

FILE is a table or a file of series. A folder of images with train/ and test/ is searched for two minutes instead.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import NAS_RUNNER, measure, print_machine, print_table

REPEATS, ROWS = 3, 1000


def of_images(data, run):
    run("search", "--data", data / "train", "--timeout", 120, "--seed", 0)
    written = json.loads(run("export", "auto", "-o", "best.keras", "--json").output)
    seconds = run("predict", "best.keras", "--data", data / "test").seconds
    scores = json.loads(run("evaluate", "best.keras", "--data", data / "test", "--json").output)["scores"]
    row = [written["ensemble"], f"{written['check']['size_mb']:.0f}", f"{seconds:.1f}", f"{scores['accuracy']:.3f}"]
    print_table(["models", "MB", "seconds to predict", "accuracy"], [row])


def of_rows(data, run, folder):
    run("search", "--data", data, *(["--target", sys.argv[2]] if sys.argv[2:] else []), "--seed", 0)
    lines = data.read_text().splitlines(keepends=True)
    header = lines[: data.suffix == ".csv"]
    (new := folder / f"new{data.suffix}").write_text("".join(header + (lines[len(header) :] * ROWS)[:ROWS]))
    commands = {
        "import keras": lambda: measure([sys.executable, "-c", "import keras"], folder),
        "export": lambda: run("export", "auto", "-o", "best.keras", "--json"),
        "predict, from the study": lambda: run("predict", "auto", "--data", new),
        "predict, from the file": lambda: run("predict", "best.keras", "--data", new),
    }
    rounds = [{name: command() for name, command in commands.items()} for _ in range(REPEATS)]
    seconds = {name: statistics.median(own[name].seconds for own in rounds) for name in commands}
    rows = [[name, f"{own:.1f}", f"{own / seconds['import keras']:.2f}"] for name, own in seconds.items()]
    print_table(["command", "seconds", "times the import"], rows)
    outputs = [rounds[-1]["export"].output, run("export", "auto", "-o", "best.onnx", "--json").output]
    names = ("cold_start_seconds", "memory_mb", "latency_ms")
    rows = [
        [own["path"], own["ensemble"], *(f"{own['check'][name]:.4g}" for name in names)]
        for own in map(json.loads, outputs)
    ]
    print_table(["file", "models", *names], rows)


def main():
    data = Path(sys.argv[1]).absolute()
    print_machine()
    with tempfile.TemporaryDirectory() as folder:

        def run(*words):
            return measure([*NAS_RUNNER, *map(str, words)], folder)

        of_images(data, run) if data.is_dir() else of_rows(data, run, Path(folder))


if __name__ == "__main__":
    main()
