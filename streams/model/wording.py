"""Small helpers for the messages that users read."""

from collections.abc import Sequence

NAMES_SHOWN = 3


def some_of(names: Sequence[str]) -> str:
    """The first few names, followed by "and others" if there are more."""
    return ", ".join(names[:NAMES_SHOWN]) + (" and others" if len(names) > NAMES_SHOWN else "")


def lowered(sentence: str) -> str:
    """The sentence with a lower-case first letter, so that it can continue another."""
    return sentence[:1].lower() + sentence[1:]
