"""Turn records into the JSON that a study keeps, and back. Every stored record is read through here."""

from typing import Any, TypeVar

import msgspec

Document = dict[str, Any]  # a JSON object that has not been checked against a type
T = TypeVar("T")


def to_stored(record: object) -> Document:
    document: Document = msgspec.to_builtins(record)
    return document


def from_stored(kind: type[T], document: object) -> T:
    """Build a record from JSON that this version or an earlier one wrote.

    A field that was added since then gets its default. For any other change, the record's class has a static method
    `upgrade`, which takes a document of any earlier shape and returns it in today's.
    """
    upgrade = getattr(kind, "upgrade", None)
    return msgspec.convert(upgrade(document) if upgrade else document, kind)
