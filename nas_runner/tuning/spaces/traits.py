"""What a space says of itself in a dict named `TRAITS`, which is read without running the file."""

import ast
import re
from dataclasses import dataclass, fields
from typing import Literal, get_args

import msgspec

from nas_runner.api.results import Params
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import FAMILY
from nas_runner.options.settings.budget import Cost
from nas_runner.tuning.spaces.code import bound_names, code_of

# Pictures are images of 0 to 255, as a pretrained network knows them.
DataKind = Literal["table", "text", "series", "windows", "forecast", "many-series", "images", "pictures"]
_IMAGE_LAYERS = re.compile(r"Conv[23]D|keras\.applications")


@dataclass(frozen=True)
class Traits:
    scale: Literal["all", "inputs", "target", "none"] | None  # what to standardise in a file; None: ask a built model
    onednn: bool | None  # it makes image convolutions 2.5 times as fast, and small 1-D ones half as fast
    embeds: bool = False  # a column of many categories comes as one number for an embedding, and not one-hot
    tokens: bool = False  # a column of text comes with the numbers of its words and characters: see `Spec.tokens`
    pretrained: tuple[str, ...] = ()  # the models whose weights it asks `Spec.pretrained` for
    sentence_encoder: bool = False  # a column of text also comes as the word pieces of one: see `Spec.pieces`
    family_for: DataKind | None = None  # the data for which `auto` takes it
    cost: Cost | None = None  # from which its default epochs follow
    portfolio: tuple[Params, ...] = ()  # what to try first
    sampler: Literal["tpe", "evolution"] = "tpe"  # unless --sampler says otherwise
    fewest_parameters: int = 0  # of its models: under a lower --max-params, `auto` leaves it out
    fewest_epochs: int = 1  # that a trial gets, unless --epochs says otherwise


def shared_traits(families: dict[str, Traits]) -> Traits:
    """Give the traits of several spaces that are searched as one. Their portfolios take turns."""
    each = list(families.values())
    onednn, kinds = {own.onednn for own in each}, {own.family_for for own in each}
    portfolios = [
        [
            {FAMILY: name, **{f"{name}.{key}": value for key, value in params.items()}}
            for params in own.portfolio or [{}]
        ]
        for name, own in families.items()
    ]
    # Each portfolio is spread evenly, so that a short one of slow models does not hold up a long one of cheap ones.
    turns = [(place / len(own), params) for own in portfolios for place, params in enumerate(own)]
    kind = None if None in kinds else min(kinds, key=get_args(DataKind).index)
    costs = [own.cost for own in each if own.cost and kind in (None, own.family_for)]
    return Traits(
        scale=each[0].scale if len({own.scale for own in each}) == 1 else None,
        onednn=True if True in onednn else False if onednn == {False} else None,
        embeds=all(own.embeds for own in each),
        tokens=all(own.tokens for own in each),
        pretrained=tuple(dict.fromkeys(name for own in each for name in own.pretrained)),
        sentence_encoder=any(own.sentence_encoder for own in each),
        family_for=kind,
        cost=costs[0] if all(own.cost for own in each) else None,
        sampler="evolution" if all(own.sampler == "evolution" for own in each) else "tpe",
        fewest_epochs=max(own.fewest_epochs for own in each),
        portfolio=tuple(params for _, params in sorted(turns, key=lambda turn: turn[0])),
    )


def traits_of(tree: ast.Module, neighbours: dict[str, bytes], name: str) -> Traits:
    """Read the traits that a file declares, and guess `onednn`, which is only about speed, from its code."""
    code = "\n".join([code_of(ast.unparse(tree)), *map(code_of, neighbours.values())])
    guessed = {"scale": None, "onednn": bool(_IMAGE_LAYERS.search(code)) or None}
    known = [field.name for field in fields(Traits)]
    declared = _declared(tree)
    # A file that knows nothing of traits may use the name for something else.
    if not declared.keys() & set(known):
        declared = {}
    try:
        if unknown := declared.keys() - set(known):
            raise ValueError(f"there is no trait {unknown.pop()!r}")
        return msgspec.convert(guessed | declared, Traits)
    except ValueError as error:
        raise UsageError(
            f'TRAITS in {name} cannot be read: {error}. Write it like {{"scale": "inputs", "onednn": False}}; '
            "scale is all, inputs, target or none."
        ) from None


def _declared(tree: ast.Module) -> dict[str, object]:
    for statement in reversed(tree.body):
        if isinstance(statement, ast.Assign | ast.AnnAssign) and "TRAITS" in bound_names(statement):
            if not isinstance(statement.value, ast.Dict):
                return {}
            pairs = zip(statement.value.keys, statement.value.values, strict=True)
            # A value that is computed cannot be known here, so it is given as a word that no trait takes.
            return {str(getattr(key, "value", None)): _constant(value) for key, value in pairs}
    return {}


def _constant(node: ast.expr) -> object:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return "computed"
