"""Print what is done with a study's winner: its retraining, its export and its scores."""

from rich.console import Console

from nas_runner.api.results import Export, ExportCheck, Retrained, Scores, Study
from nas_runner.utils.words import counted, plain_number
from nas_runner.views.score_tables import member_table, score_tables
from nas_runner.views.study_words import answer_sentence, ensemble_sentences
from nas_runner.views.words import command, number, print_table, printable

_EXAMPLES_DRAWN = 2


def print_retraining(console: Console, study: Study) -> None:
    retrained = study["retrained"]
    assert retrained is not None
    if rerun := [entry for entry in retrained["candidates"] if entry["reruns"]]:
        rows = [[e["trial"], e["value"], e["mean"], ", ".join(map(number, e["reruns"]))] for e in rerun]
        print_table(console, ["trial", f"{retrained['metric']} in the search", "mean of reruns", "reruns"], rows)
    print_winner(console, study)
    console.print(f"Next:\n  {command('export', study['study'], study['storage'], '-o', 'best.keras')}")


def print_scores(console: Console, result: Scores) -> None:
    from nas_runner.views.characters import forecast_in_characters, sample_in_characters  # which imports NumPy

    for table in score_tables(result):
        if table.title:
            console.print(f"\n{table.title}")
        print_table(console, table.headings, table.rows)
    for example in result.get("examples", [])[:_EXAMPLES_DRAWN]:
        console.print(f"\n{forecast_in_characters(example)}")
    if "sample" in result:
        console.print(f"\n{sample_in_characters(result['sample'])}")
    if "verdict" in result:
        console.print(f"\n{result['verdict']}")


def print_export(console: Console, export: Export) -> None:
    if export["format"] == "picture":
        console.print(printable(f"Wrote {export['path']}: the network of trial {export['trial']}."))
        return
    trials = f"trial {export['trial']}" if len(export["trials"]) == 1 else counted(len(export["trials"]), "trial")
    what = f"{export['ensemble']} models from {trials}" if export["ensemble"] > 1 else trials
    if export["retrained"]:
        what += ", retrained"
    console.print(printable(f"Wrote {export['path']}: {what}."))
    if export["format"] == "code":
        console.print("Its build_model() gives the model untrained. Export a .keras file for the weights.")
    if export["threshold"] is not None:
        console.print(
            f"Choose the second class above a probability of {number(export['threshold'])}, as `predict` does."
        )
    classes = export["classes"]
    outputs = classes if isinstance(classes, dict) else dict(enumerate(classes)) if isinstance(classes, list) else None
    for name, own in (outputs or {None: classes}).items():
        if isinstance(own, tuple) and own != tuple(range(len(own))):
            whose = "Its classes" if name is None else f"The classes of its output {name}"
            console.print(printable(f"{whose} are numbered from 0 in this order: {list(own)}"))
    if check := export["check"]:
        _print_check(console, check)
    for file in (file for file in export["files"] if file.endswith(".py")):
        console.print(
            printable(
                f"It needs your own code, which is in {file}. Load it with that file's load_model(), "
                "or pass --trust-code to `predict`."
            )
        )
    if export["steps"] and check:
        opening = "`predict` and `nas_runner.load` read raw data. Other code that calls the model must:"
        console.print(printable("\n  ".join([opening, *export["steps"]])))


def _print_check(console: Console, check: ExportCheck) -> None:
    console.print(
        f"Checked in {check['runtime']} on {counted(check['rows'], 'row')}: it differs from the study's model by "
        f"at most {check['largest_difference']:.2g}. "
        f"Its size is {plain_number(check['size_mb'], 3)} MB."
    )
    call = (
        "One raw row through `nas_runner.load`"
        if check["latency_of"] == "a raw row"
        else "One sample in the model alone"
    )
    console.print(
        f"A new process takes {check['cold_start_seconds']:.1f} s to load it and answer, and "
        f"{check['memory_mb']:,.0f} MB. {call} then takes {plain_number(check['latency_ms'], 3)} ms."
    )
    if (after := check["scores"]) and (before := check["scores_unquantized"]):
        rows = [[name, before.get(name), value] for name, value in after.items()]
        print_table(console, [f"on those {check['scored_on']} rows", "before quantizing", "after"], rows)
    elif check["quantized"]:
        console.print("The model has trained on those rows, so they give no fair score. Test data would give one.")


def print_winner(console: Console, study: Study) -> None:
    if ensemble := study["ensemble"]:
        console.print("\n".join(ensemble_sentences(study)))
        members = member_table(ensemble)
        print_table(console, members.headings, members.rows)
    if answer := answer_sentence(study):
        console.print(answer)
    if baseline := study["baseline"]:
        console.print(printable(f"On the validation rows: {baseline['verdict']}"))
    if (retrained := study["retrained"]) and "data" in retrained:
        _print_refit(console, retrained)
    elif retrained and ensemble:
        how = "on all the data" if retrained["all_data"] else "and each trial has kept its better models"
        console.print(f"Retrained: the ensemble, for up to {counted(retrained['epochs'], 'epoch')}, {how}.")
    elif retrained:
        models = f"{counted(retrained['ensemble'], 'model')} of {counted(retrained['epochs'], 'epoch')}"
        scores = ", ".join(map(number, retrained["ensemble_values"]))
        outcome = "on all the data" if retrained["all_data"] else f"with {retrained['metric']} {scores}"
        console.print(printable(f"Retrained: trial {retrained['trial']}, {models}, {outcome}."))
    if study["test"]:
        console.print("The winner, on the test data:")
        print_scores(console, study["test"])


def _print_refit(console: Console, retrained: Retrained) -> None:
    models = f"{counted(retrained['ensemble'], 'model')} of up to {counted(retrained['epochs'], 'epoch')}"
    trial = f"trial {retrained['trial']}, " if retrained["ensemble"] == 1 else ""
    console.print(printable(f"Retrained on {retrained['data']}: {trial}{models}."))
    if comparison := retrained.get("comparison"):
        rows = [[name, comparison["old"].get(name), value] for name, value in comparison["new"].items()]
        print_table(console, [f"on {counted(comparison['rows'], 'row')} that neither had seen", "old", "new"], rows)
        if retrained["all_data"]:
            console.print("After that, the new model was trained once more, with those rows too.")
