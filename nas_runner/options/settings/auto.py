"""The defaults that differ under `auto` and `--ensemble`."""

from nas_runner.jobs.protocol import MEASURES
from nas_runner.options.calls import Overrides
from nas_runner.options.defaults import AUTO
from nas_runner.options.table import SearchOptions
from nas_runner.utils.stored import from_stored

AUTO_SECONDS = 60.0
_PIXELS_A_SECOND = 150_000  # of a --timeout. A pretrained network then sees all the images in about a third of it
_MOST_PIXELS = 400 * 10**6


def with_auto_defaults(overrides: Overrides, *, is_script: bool = False) -> Overrides:
    """Fill in a new study's options."""
    filled = dict(overrides)
    if from_stored(SearchOptions, overrides).forecasts_by_series and not is_script:
        filled.setdefault("metric", ["val_mase"])
    if overrides["space"] == AUTO:
        first, *others = from_stored(SearchOptions, overrides).metric
        filled.setdefault("ensemble", not others and first not in MEASURES)
        if not overrides.keys() & {"trials", "timeout"}:
            filled |= {"timeout": AUTO_SECONDS, "trials": None}
    if filled.get("ensemble") and not overrides.keys() & {"folds", "validation_split", "validation_data"}:
        filled["chooses_split"] = True
    return filled


def pixel_budget(timeout: float | None) -> int:
    """With no time limit, a search is given what ten minutes allow."""
    return min(_MOST_PIXELS, round(_PIXELS_A_SECOND * (timeout or 600)))
