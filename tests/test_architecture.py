"""Rules about the code's structure that import-linter cannot express."""

import ast
from collections import defaultdict

import pytest

from streams.allocation import State
from streams.model import Policy
from tests.support.servers.processes import ROOT

MUTATORS = {"add", "append", "clear", "discard", "extend", "pop", "remove", "setdefault", "update"}
STATE_FIELDS = vars(State(Policy())).keys()


def trees(*folders):
    paths = (path for folder in folders for path in sorted((ROOT / folder).rglob("*.py")))
    return {path.relative_to(ROOT).as_posix(): ast.parse(path.read_text()) for path in paths}


SOURCE = trees("connectors", "streams", "topostream")


def is_part_of_the_state(node):
    """Whether an expression starts like `state.pods` or `engine.state.ledger`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        if getattr(node, "attr", None) in STATE_FIELDS and ast.unparse(node.value).endswith("state"):
            return True
        node = node.value
    return False


def writes_to_the_state(tree):
    for node in ast.walk(tree):
        is_assigned = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        if (is_assigned or getattr(node, "attr", None) in MUTATORS) and is_part_of_the_state(node):
            yield ast.unparse(node)


@pytest.mark.parametrize(
    "line", ["engine.state.rounds = 1", "state.pods[uid] = info", "del self._state.victims[uid]", "state.queue.add(x)"]
)
def test_a_write_to_the_state_is_recognised(line):
    assert list(writes_to_the_state(ast.parse(line)))


def test_only_the_engine_writes_its_state():
    outside = {path: tree for path, tree in SOURCE.items() if not path.startswith("streams/allocation/")}

    assert [(path, write) for path, tree in outside.items() for write in writes_to_the_state(tree)] == []


def test_no_two_classes_have_one_name():
    paths = defaultdict(list)
    for path, tree in SOURCE.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                paths[node.name.lstrip("_")].append(path)

    assert "Engine" in paths
    assert {name: found for name, found in paths.items() if len(found) > 1} == {}


def test_no_module_imports_a_test_module():
    imports = [
        (path, ast.unparse(node))
        for path, tree in trees("tests", "benchmarks").items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]

    assert imports
    assert [(path, line) for path, line in imports if ".test_" in line or " test_" in line] == []
