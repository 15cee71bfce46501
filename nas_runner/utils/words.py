"""Small pieces of English for messages."""


def counted(count: int, noun: str) -> str:
    """Give a count with its noun: '1 model', '2,000 models'."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
