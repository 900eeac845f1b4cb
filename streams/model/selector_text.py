"""Label selectors as they are typed after `kubectl -l`."""

import re

from streams.model.fields import Invalid, shown
from streams.model.selectors import Requirement, Selector

_KEY, _VALUE = r"[A-Za-z0-9][-\w./]*", r"[-\w.]*"
_REQUIREMENT = re.compile(
    rf"""!\s*(?P<absent>{_KEY})
    | (?P<key>{_KEY}) (?:
        \s* (?P<sign>==?|!=) \s* (?P<value>{_VALUE})
      | \s* (?P<order>[<>]) \s* (?P<bound>[0-9]+)
      | \s+ (?P<word>in|notin) \s* \( (?P<values>[-\w.,\s]*) \)
    )?""",
    re.VERBOSE | re.ASCII,
)
_COMMA = re.compile(r",(?![^(]*\))")  # one that is not within parentheses
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}


def read_selector(typed: str) -> Selector:
    """An empty one is refused, unlike in kubectl, since it is more often an unset variable than a wish for all."""
    return tuple(_requirement(part.strip(), typed) for part in _COMMA.split(typed))


def _requirement(part: str, typed: str) -> Requirement:
    if not (found := _REQUIREMENT.fullmatch(part)):
        raise Invalid(f"{shown(typed)} is not a label selector such as pool=a100 or 'pool in (a,b),!spot'")
    if found["absent"]:
        return Requirement(found["absent"], "DoesNotExist", ())
    if not (operator := found["sign"] or found["order"] or found["word"]):
        return Requirement(found["key"], "Exists", ())
    values = (found["value"] or found["bound"] or found["values"] or "").split(",")
    return Requirement(found["key"], _OPERATORS[operator], tuple(value.strip() for value in values))
