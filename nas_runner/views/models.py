"""Print what is done with a study's winner: its retraining, its export and its scores."""

from rich.console import Console

from nas_runner.documents import Export, Scores, Study
from nas_runner.utils.words import counted
from nas_runner.views.words import command, number, print_table, printable


def print_retraining(console: Console, study: Study) -> None:
    retrained = study["retrained"]
    assert retrained is not None
    if rerun := [entry for entry in retrained["candidates"] if entry["reruns"]]:
        rows = [[e["trial"], e["value"], e["mean"], ", ".join(map(number, e["reruns"]))] for e in rerun]
        print_table(console, ["trial", f"{retrained['metric']} in the search", "mean of reruns", "reruns"], rows)
    print_winner(console, study)
    console.print(f"Next:\n  {command('export', study['study'], study['storage'], '-o', 'best.keras')}")


def print_scores(console: Console, result: Scores) -> None:
    rows = [[name, value, result["baseline"][name]] for name, value in result["scores"].items()]
    print_table(console, [f"on {result['rows']:,} rows", "the model", f"baseline ({result['baseline_is']})"], rows)


def print_export(console: Console, export: Export) -> None:
    how = f"retrained as an ensemble of {export['ensemble']}" if export["ensemble"] > 1 else "retrained"
    score = how if export["retrained"] else f"{export['metric']} {number(export['value'])}"
    console.print(printable(f"Wrote {export['path']}: trial {export['trial']}, {score}."))
    classes = export["classes"]
    if isinstance(classes, tuple) and classes != tuple(range(len(classes))):
        console.print(printable(f"Its classes are numbered from 0 in this order: {list(classes)}"))


def print_winner(console: Console, study: Study) -> None:
    if retrained := study["retrained"]:
        models = f"{counted(retrained['ensemble'], 'model')} of {retrained['epochs']} epochs"
        scores = ", ".join(map(number, retrained["ensemble_values"]))
        outcome = "on all the data" if retrained["all_data"] else f"with {retrained['metric']} {scores}"
        console.print(printable(f"Retrained: trial {retrained['trial']}, {models}, {outcome}."))
    if study["test"]:
        console.print("The winner, on the test data:")
        print_scores(console, study["test"])
