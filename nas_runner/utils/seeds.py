"""Seeds derived from a study's seed, so that no random state has to be stored."""

import hashlib


def derive_seed(*parts: int | str) -> int:
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=4).digest()
    return int.from_bytes(digest) >> 1
