"""Reads an event log, dump or manifest as watch events."""

import re
from collections.abc import Generator, Iterator
from itertools import filterfalse

from connectors.logs.cursor import BYTE_ORDER_MARK, Cursor, OnRead, Parsed, open_cursor
from connectors.logs.json_values import json_values
from connectors.logs.lists import CONTAINER_LOG, is_empty_list
from connectors.logs.problems import InputError, Problem
from connectors.logs.records import Record, Skipped, as_record
from connectors.logs.yaml_values import yaml_values

_MOST_LEADING_PROBLEMS = 1000
_HEAD = 2**16
_JSON_START = re.compile(r'(\A\s*|^)(\[\s*)?\{\s*("|\}|\Z)', re.MULTILINE)
# Matches only at the start of the file, or after one bad line. Further down it could be a YAML block scalar.
_INDENTED_LOG = re.compile(r'(?:(?:[ \t]+\{".*\n)?.*\n)?[ \t]+\{".*\}[ \t]*\n[ \t]+\{"')
_YAML_SEPARATOR = re.compile(r"^--- *(#.*)?$", re.MULTILINE)
_JSON_SEQUENCE = re.compile(r'\}\s*^\{\s*"', re.MULTILINE)


def read_log(path: str, on_read: OnRead = None, name: str = "") -> Generator[Record | Skipped | Problem, None, None]:
    """Raises InputError if the file cannot be read, or has nothing readable in it.

    `name` is shown in messages in place of the path, for a temporary copy.
    """
    with open_cursor(path, on_read, name) as cursor:
        results = (each if isinstance(each, Problem) else as_record(cursor.name, *each) for each in _values(cursor))
        leading: list[Problem] = []
        for result in results:
            if not isinstance(result, Problem):
                yield from (*leading, result)
                yield from results
                return
            leading.append(result)
            if len(leading) > _MOST_LEADING_PROBLEMS:
                break
        if leading:
            raise InputError(leading[0])


def read_documents(path: str) -> Iterator[tuple[str, int, object]]:
    """Each value whole, with its file and line. Raises InputError at the first that cannot be parsed."""
    with open_cursor(path, None, "") as cursor:
        for each in _values(cursor):
            if isinstance(each, Problem):
                raise InputError(each)
            yield cursor.name, *each


def _values(cursor: Cursor) -> Iterator[Parsed | Problem]:
    """Picks the parser by content, since standard input has no name.

    It looks at several lines, since one may be bad.
    """
    if not cursor.peek(_HEAD).strip() and not cursor.skip_space():
        raise InputError(Problem(cursor.name, None, "the file is empty"))
    head = cursor.peek(_HEAD).replace(BYTE_ORDER_MARK, "").partition(f"\n{CONTAINER_LOG}")[0]
    is_json = _JSON_START.search(head) and (_JSON_SEQUENCE.search(head) or not _YAML_SEPARATOR.search(head))
    parse = json_values if is_json or _INDENTED_LOG.match(head) else yaml_values
    return filterfalse(is_empty_list, parse(cursor))
