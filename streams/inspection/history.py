"""Keeps an engine's past states as the rows that changed, and rewinds a second engine to any of them."""

from collections.abc import Callable, Iterable
from typing import Any

from streams.allocation import ENGINE_KEY, Engine

_POLICY = "policy"
_PARTITIONS = "partitions/"  # It is followed by a row's key. Like the policy, an engine ignores it.

PartitionsOf = Callable[[str], tuple[int, ...]]  # those that have a row; empty if there is only one engine


class History:
    """A list of steps. A position in it is the number of steps so far."""

    def __init__(self, engine: Engine, partitions_of: PartitionsOf | None = None) -> None:
        self._partitions_of, self.has_partitions = partitions_of, False
        self._latest: dict[str, Any] = {}
        # Each row before and after; the last step is still growing.
        self._steps: list[dict[str, tuple[Any, Any]]] = [{}]
        self.note(engine, engine.rows.all_keys())

    def note(self, engine: Engine, keys: Iterable[str]) -> None:
        self._set(_POLICY, engine.policy)
        for key in keys:
            if key != ENGINE_KEY:
                self._set(key, engine.rows.snapshot(key))
                if self._partitions_of:
                    partitions = self._partitions_of(key)
                    self.has_partitions |= bool(partitions)
                    self._set(_PARTITIONS + key, partitions or None)

    def mark(self) -> int:
        """Closes the current step, and returns its position."""
        if self._steps[-1]:
            self._steps.append({})
        return len(self._steps) - 1

    def move_mark(self, needed: int) -> int:
        """Like `mark`, but merges the steps after `needed`, so that memory does not grow with the log's length."""
        if len(self._steps) - 1 > needed:
            for key, (before, after) in self._steps.pop().items():
                _merge(self._steps[-1], key, before, after)
        return self.mark()

    def rows_at(self, position: int) -> dict[str, Any]:
        return self._latest | self.changes(len(self._steps), position)

    def engines_at(self, position: int) -> list[Engine]:
        """One for each partition, with only the rows that its scheduler had. Empty if there was only one."""
        rows = self.rows_at(position) if self.has_partitions else {}
        homes = {key: partitions for key in rows if (partitions := rows.get(_PARTITIONS + key))}
        engines = {partition: Engine(rows[_POLICY]) for partition in sorted(set[int]().union(*homes.values()))}
        for partition, engine in engines.items():
            engine.rows.restore({key: rows[key] for key in homes if partition in homes[key]})
        return list(engines.values())

    def changes(self, start: int, end: int) -> dict[str, Any]:
        """The rows that lead from one position to another. None deletes a row."""
        if start <= end:
            return {key: after for step in self._steps[start:end] for key, (_, after) in step.items()}
        return {key: before for step in reversed(self._steps[end:start]) for key, (before, _) in step.items()}

    def _set(self, key: str, value: object) -> None:
        if value is (old := self._latest.get(key)):
            return
        if value is None:
            del self._latest[key]
        else:
            self._latest[key] = value
        _merge(self._steps[-1], key, old, value)


def _merge(step: dict[str, tuple[Any, Any]], key: str, before: object, after: object) -> None:
    before, _ = step.pop(key, (before, None))
    if before is not after:
        step[key] = before, after


class Rewinder:
    """An engine that is set to a past position, for questions only. It is valid until the next call."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._engine: Engine | None = None
        self._position = 0

    def to(self, position: int) -> Engine:
        engine = self._engine
        rows = self._history.changes(self._position, position) if engine else {}
        if not engine or _POLICY in rows:
            rows = self._history.rows_at(position)
            engine = self._engine = Engine(rows[_POLICY])
        self._position = position
        engine.rows.restore(rows)
        return engine
