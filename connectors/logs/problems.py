"""What can be wrong with input, and the limits past which it is refused."""

import gc
from dataclasses import dataclass
from typing import Any

MAX_OBJECT_CHARACTERS = 8 * 2**20
MAX_DEPTH = 200
FREE_ALIASED_CHARACTERS = 4 * 2**20
ALIAS_FACTOR = 32

TOO_LARGE = f"an object is larger than the limit of {MAX_OBJECT_CHARACTERS >> 20} MiB"
TOO_DEEP = f"an object is nested deeper than the limit of {MAX_DEPTH} levels"
TOO_MANY_ALIASES = (
    f"YAML aliases add more text than the limit of {FREE_ALIASED_CHARACTERS >> 20} MiB "
    f"plus {ALIAS_FACTOR} times the file's own"
)


def is_deeper(value: Any, depth: int) -> bool:
    """`value` is parsed JSON. The garbage collector's walk gives each level, ten times as fast as a loop."""
    level = [value]
    while level and depth:
        level, depth = gc.get_referents(*level), depth - 1
    return any(isinstance(each, dict | list) for each in level)


@dataclass(frozen=True, slots=True)
class Problem:
    """Something wrong at one place in a file. `line` is None if it concerns the whole file."""

    file: str
    line: int | None
    cause: str

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}" if self.line is None else f"{self.file}:{self.line}: {self.cause}"


class InputError(Exception):
    """A file or policy that cannot be used at all; `problem` says where and why."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem


class Malformed(Exception):
    """Raised inside a parser, which knows the line. Its caller decides whether the file can still be used."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(line, cause)
        self.line, self.cause = line, cause
