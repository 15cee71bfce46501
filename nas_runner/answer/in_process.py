"""Open an exported model in this very process, so that predicting starts no other."""

from pathlib import Path

from nas_runner.answer.export.card import Card, card_in, read_card
from nas_runner.answer.model_runner import ModelRunner, require_loadable
from nas_runner.compat.deployed import LiteRt, Onnx
from nas_runner.compat.keras_here import keras_here
from nas_runner.data.batches import Call, batches_of, in_batches
from nas_runner.data.nested import Array, Nested
from nas_runner.data.readers.named_arrays import for_a_runtime
from nas_runner.errors import UsageError
from nas_runner.options.formats import LITERT, ONNX, SAVED_MODEL, Format, require_runtime
from nas_runner.utils.collector import no_collections
from nas_runner.utils.progress import with_progress

_RUNTIMES: dict[str, tuple[Format, type[Onnx | LiteRt]]] = {ONNX.suffix: (ONNX, Onnx), LITERT.suffix: (LITERT, LiteRt)}


def needs_no_backend(model: Path) -> bool:
    return model.suffix in _RUNTIMES


def opened_here(model: Path, name: str, *, trust_code: bool) -> ModelRunner:
    return runner_of(name, *call_here(model, name, None, trust_code=trust_code))


def call_here(model: Path, name: str, card: Card | None, *, trust_code: bool) -> tuple[Card, Call]:
    """The `card` is read from the file, unless it is given."""
    with no_collections():
        return _in_its_runtime(model) if needs_no_backend(model) else _in_keras(model, name, card, trust_code)


def runner_of(name: str, card: Card, call: Call) -> ModelRunner:
    problem = card.problem

    def outputs_for(x: Nested[Array], rows: Array | None) -> list[Array]:
        batches = batches_of(x, rows, problem)
        return in_batches(call, problem, x, with_progress(batches, "Predicting", "batches", len(batches)))

    return ModelRunner(name, card.manifest, outputs_for, card.takes_encoded)


def _in_keras(model: Path, name: str, card: Card | None, trust_code: bool) -> tuple[Card, Call]:
    card = card or read_card(model)
    require_loadable(card, keras_here(card.backend), name)
    from nas_runner.worker import serving

    if model.suffix == SAVED_MODEL.suffix:
        return card, serving.saved_model_call(model, card.manifest)
    return card, serving.exported_call(model, card.manifest, trust_code=trust_code)


def _in_its_runtime(model: Path) -> tuple[Card, Call]:
    kind, opener = _RUNTIMES[model.suffix]
    require_runtime(kind)
    if not model.is_file():
        raise UsageError(f"{model} does not exist. Give the file that `nas-runner export` wrote.")
    try:
        runtime = opener(model)
    except Exception as error:  # each runtime has errors of its own
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(f"{model} is damaged, or {kind.runtime} cannot open it ({cause}). Export it again.") from None
    if runtime.card is None:
        raise UsageError(f"{model} does not say how to read raw rows, as earlier exports did not. Export it again.")
    card = card_in(runtime.card, model)
    names = [*for_a_runtime(card.manifest.targets, "output")] if card.manifest else None

    def call(batch: Nested[Array]) -> list[Array]:
        outputs = runtime(for_a_runtime(batch, "input"))
        return [outputs[name] for name in names or sorted(outputs)]

    return card, call
