"""Reads a YAML (or JSON) file of settings, remembering where each key is."""

from typing import Any, NamedTuple

from connectors.logs.cursor import open_cursor
from connectors.logs.problems import InputError, Malformed, Problem
from connectors.logs.yaml_values import Document, Path


class Settings(NamedTuple):
    file: str
    values: dict[str, Any]
    key_lines: dict[Path, int]

    def problem(self, path: Path, cause: str) -> Problem:
        prefixes = (path[:length] for length in range(len(path), 0, -1))
        return Problem(self.file, next(filter(None, map(self.key_lines.get, prefixes)), 1), cause)


def read_settings(path: str) -> Settings:
    key_lines: dict[Path, int] = {}
    values = None
    with open_cursor(path) as cursor:
        try:
            while cursor.peek(1):
                for line, value in Document(cursor, key_lines).values(split_lists=False):
                    if values is not None:
                        raise Malformed(line, "a second document starts here; settings are one document")
                    if not isinstance(value, dict):
                        raise Malformed(line, "expected lines of `key: value`, with a plain space after the colon")
                    values = value
        except Malformed as error:
            raise InputError(Problem(cursor.name, error.line, error.cause)) from None
        return Settings(cursor.name, values or {}, key_lines)
