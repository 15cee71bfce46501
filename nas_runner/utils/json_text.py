"""Write JSON that every parser accepts."""

import json
import math


def strict_json(document: object, indent: int | None = None) -> str:
    """Encode a document, with null in place of NaN and infinity."""
    return json.dumps(_finite(document), indent=indent, allow_nan=False)


def _finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _finite(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
