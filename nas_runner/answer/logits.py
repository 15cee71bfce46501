"""Tell from a saved model whether it gives logits. It is exported as it is, but `predict` gives probabilities."""

from dataclasses import replace
from pathlib import Path

from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import map_leaves
from nas_runner.data.readers.named_arrays import by_name
from nas_runner.data.targets import Target
from nas_runner.utils.model_notes import read_config


def with_logits_marked(manifest: Manifest, model: Path) -> Manifest:
    config = read_config(model)
    losses = (config.get("compile_config") or {}).get("loss")
    last = (config.get("config", {}).get("layers") or [{}])[-1]
    # Keras lets a loss from logits look behind such an activation, so the model gives probabilities all the same.
    has_activation = last.get("class_name") == "Softmax" or last.get("config", {}).get("activation") in (
        "softmax",
        "sigmoid",
    )
    if not losses or (has_activation and isinstance(manifest.targets, Target)):
        return manifest
    places = iter(enumerate(by_name(manifest.targets)))

    def marked(target: Target) -> Target:
        place, name = next(places)
        loss = None
        if isinstance(losses, list):
            loss = losses[place]
        elif isinstance(losses, dict):
            loss = losses.get(name, losses)
        settings = loss.get("config") if isinstance(loss, dict) else None
        return (
            replace(target, gives_logits=True) if isinstance(settings, dict) and settings.get("from_logits") else target
        )

    return replace(manifest, targets=map_leaves(marked, manifest.targets))
