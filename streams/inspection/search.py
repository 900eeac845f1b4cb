"""How the page's search matches. `report.js` has the same rule."""

_WHOLE = ("pool=", "team=")


def has_term(words: str, term: str) -> bool:
    """`words` has one on each line. A part of a word will do, but the pool a10 must not find the pool a100."""
    return f"{term}\n" in f"{words}\n" if term.startswith(_WHOLE) and term not in _WHOLE else term in words
