"""Loads a policy file, and reports its errors by line."""

import os
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from connectors.logs.problems import InputError, Problem
from connectors.logs.settings import read_settings
from streams.model import Policy
from streams.model.fields import shown

_EXPECTED = {"tuple_type": "a list, such as [a, b]", "model_type": "a mapping", "dict_type": "a mapping"}


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Reads a policy file. Raises InputError, naming the line and the cause, if it is not valid."""
    settings = read_settings(os.fspath(path))
    try:
        return Policy.model_validate(settings.values, by_name=False)
    except ValidationError as errors:
        error = errors.errors()[0]
        raise InputError(settings.problem(error["loc"], _cause(error))) from None


def reload_policy(path: str) -> Policy:
    """Like `load_policy`, but refuses an empty file. A failed export must not put a live cluster on the defaults."""
    if not (policy := load_policy(path)).model_fields_set:
        raise InputError(Problem(path, None, "it sets nothing; for the defaults, give any key its default"))
    return policy


def _cause(error: ErrorDetails) -> str:
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    if error["type"] == "extra_forbidden":
        *parents, last = error["loc"]
        known = _keys_under(parents)
        close = get_close_matches(str(last)[:60], known, n=1)
        return f"unknown key {shown(key)}; " + (f"did you mean {close[0]}?" if close else f"use {', '.join(known)}")
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}".removeprefix(": ")
    if error["type"] == "missing":
        return f"{key} is missing"
    given = "an empty value" if error["input"] is None else shown(error["input"])
    if expected := _EXPECTED.get(error["type"]):
        return f"{key} must be {expected}, not {given}"
    return f"{key}: {error['msg'].replace('Input should', 'should', 1)}, not {given}"


def _keys_under(parents: list[str | int]) -> list[str]:
    section: Any = Policy
    for parent in (each for each in parents if isinstance(each, str)):
        annotation = next(each.annotation for each in section.model_fields.values() if each.alias == parent)
        section, *_ = get_args(annotation) or (annotation,)  # A list's entries have its first argument as their type.
    return [str(each.alias) for each in section.model_fields.values()]
