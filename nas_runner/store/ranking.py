"""Order trials by their values."""

from collections.abc import Mapping, Sequence

Values = Mapping[int, Sequence[float]]


def ranked(values: Values, directions: Sequence[str]) -> list[int]:
    """List trials, best first: by the first objective, then by the others."""
    losses = _losses(values, directions)
    return sorted(losses, key=lambda number: (losses[number], number))


def pareto_front(values: Values, directions: Sequence[str]) -> list[int]:
    """List the trials that no other matches or beats on every objective, in the order of `ranked`."""
    losses, front = _losses(values, directions), list[int]()
    for number in ranked(values, directions):
        if not any(all(a <= b for a, b in zip(losses[other], losses[number], strict=True)) for other in front):
            front.append(number)
    return front


def worth_keeping(values: Values, directions: Sequence[str], keep: int) -> set[int]:
    return {*ranked(values, directions)[:keep], *(pareto_front(values, directions) if directions[1:] else ())}


def _losses(values: Values, directions: Sequence[str]) -> dict[int, list[float]]:
    signs = [-1 if direction == "maximize" else 1 for direction in directions]
    return {number: [sign * value for sign, value in zip(signs, own, strict=True)] for number, own in values.items()}
