"""The defaults that differ under `auto` and `--ensemble`."""

from nas_runner.defaults import AUTO
from nas_runner.options.calls import Overrides
from nas_runner.options.table import SearchOptions
from nas_runner.protocol import MEASURES
from nas_runner.utils.stored import from_stored

AUTO_SECONDS = 60.0


def with_auto_defaults(overrides: Overrides) -> Overrides:
    """Fill in a new study's options."""
    filled = dict(overrides)
    if overrides["space"] == AUTO:
        first, *others = from_stored(SearchOptions, overrides).metric
        filled.setdefault("ensemble", not others and first not in MEASURES)
        if not overrides.keys() & {"trials", "timeout"}:
            filled |= {"timeout": AUTO_SECONDS, "trials": None}
    if filled.get("ensemble") and not overrides.keys() & {"folds", "validation_split", "validation_data"}:
        filled["chooses_split"] = True
    return filled
