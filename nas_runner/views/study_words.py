"""What the terminal and the report both say of a study."""

from collections import defaultdict

from nas_runner.api.results import FailedTrial, Study, StudyHeading
from nas_runner.utils.words import counted
from nas_runner.views.words import command, number, printable

EPOCHS_OF_FOLDS = "The column epochs, and any epoch at which a slowdown began, count on through a trial's folds."


def objective_names(study: Study) -> list[str]:
    return [entry["metric"] or "value" for entry in study["objectives"]]


def counts_text(study: Study) -> str:
    states = {state: count for state, count in study["trials"].items() if state not in ("total", "finished")}
    counts = ", ".join(f"{count} {state}" for state, count in states.items() if count)
    progress = progress_text(study)
    total = f"{progress} {'trial' if progress == '1' else 'trials'}"
    return f"{total} ({counts})" if counts else total


def trained_how(trainer: str | None, reason: str | None) -> str:
    ways = {
        "compiled": "through compiled epochs",
        "loop": "in a plain loop over its own steps",
        "ridge": "by solving the last layer as a ridge regression",
        "learner": "by the space's own learner",
    }
    return ways.get(str(trainer), f"through Model.fit, since {reason}")


def answer_sentence(study: Study) -> str | None:
    """Say what `export` writes."""
    if (answer := study["answer"]) is None or not has_model(study):
        return None
    first, *others = answer["trials"]
    source = counted(len(answer["trials"]), "trial") if others else f"trial {first}"
    what = (
        f"an ensemble of {answer['models']} models from {source}" if answer["models"] > 1 else f"the model of {source}"
    )
    return printable(f"The answer is {what}{', retrained' if study['retrained'] else ''}. It {answer['predicts']}.")


def has_model(study: Study) -> bool:
    return bool(study["ensemble"] or study["retrained"] or (study["best"] and study["best"]["model_kept"]))


def ensemble_sentences(study: Study) -> list[str]:
    from nas_runner.data.scoring.metrics import error_in  # which imports NumPy

    if (ensemble := study["ensemble"]) is None:
        return []
    is_weighted = (study["settings"].get("weight") or study["settings"].get("class_weight")) and ensemble["metric"] in (
        "log_loss",
        "rmse",
    )
    models = counted(sum(len(member["folds"]) for member in ensemble["members"]), "model")
    trials = counted(len(ensemble["members"]), "trial")
    metric, value = ensemble["metric"], ensemble["value"]
    if value is None and ensemble["best_trial_value"] is None:
        return [f"Ensemble: {models} from {trials}. It has no score, since no rows are left that it did not train on."]
    sentences = [
        f"Ensemble: {models} from {trials}, with {'weighted ' if is_weighted else ''}{metric} {number(value)}. "
        f"The best single trial has {number(ensemble['best_trial_value'])}.",
        "Both scores are optimistic, since the epochs and the members were picked to suit the same rows.",
    ]
    if ensemble.get("is_cheaper"):
        sentences.append("It was chosen in place of a far slower one, which was no better beyond the noise.")
    elif (
        value
        and ensemble["best_trial_value"]
        and error_in(metric, value) > error_in(metric, ensemble["best_trial_value"])
    ):
        sentences.append(
            "The best trial is partly lucky on these rows, so the ensemble is the safer choice for new ones."
        )
    return sentences


def failure_groups(failures: list[FailedTrial]) -> list[list[FailedTrial]]:
    """Group failures that differ only in their numbers, the commonest kind first."""
    groups: dict[object, list[FailedTrial]] = defaultdict(list)
    for failure in failures:
        reason = str(failure["reason"]).translate(dict.fromkeys(b"0123456789"))
        groups[failure["ending"], failure["phase"], reason].append(failure)
    return sorted(groups.values(), key=len, reverse=True)


def next_commands(study: Study) -> dict[str, str]:
    """Offer the commands that make sense next, each by its purpose."""
    name, storage, trials = study["study"], study["storage"], study["trials"]
    ours, unfinished = bool(study["settings"]), trials["waiting"] or trials["finished"] < (trials["total"] or 0)
    best = study["best"] if ours else None
    can_retrain = best and best["parameters"] is not None and not (study["ensemble"] or study["retrained"])
    offers = (
        ("finish the search", ours and unfinished and not trials["running"], ["resume"]),
        ("see the evidence", study["health"]["findings"], ["diagnose"]),
        ("compare the trials", trials["finished"] > 1 and not study["ensemble"], ["trials"]),
        ("see the failures", trials["failed"], ["show"]),
        ("confirm the winner and train it longer", can_retrain, ["retrain"]),
        ("get the model", ours and has_model(study), ["export", "-o", "best.keras"]),
        ("search for longer", study["ensemble"] and not unfinished, ["resume", "--timeout", "300"]),
    )
    return {purpose: command(verb, name, storage, *options) for purpose, due, (verb, *options) in offers if due}


def progress_text(study: StudyHeading) -> str:
    trials = study["trials"]
    return f"{trials['finished']}/{trials['total']}" if trials["total"] else str(trials["finished"])
