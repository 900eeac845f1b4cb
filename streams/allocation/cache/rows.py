"""The engine's state as rows that can be saved as they change. A row's key is TABLE/NAME, or only TABLE."""

from collections.abc import Iterable, Mapping
from typing import Any

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.row_formats import FORMAT_VERSION, FORMATS
from streams.model import Invalid, Json
from streams.model.fields import shown
from streams.topology.row import NodeRow

ENGINE_KEY = "engine"


def is_row_key(key: str) -> bool:
    return key.partition("/")[0] in FORMATS


def pods_among(keys: Iterable[str]) -> list[str]:
    """The UIDs of the pods whose rows have these keys."""
    return [key.removeprefix("pod/") for key in keys if key.startswith("pod/")]


class Rows:
    """An engine that is loaded from these rows decides exactly as the one that wrote them, even in mid-tick."""

    def __init__(self, state: MutableState) -> None:
        self._state = state

    def all_keys(self) -> list[str]:
        pairs = ((table, name) for table, each in FORMATS.items() for name in each.names(self._state))
        return [f"{table}/{name}" if name else table for table, name in pairs]

    def get(self, key: str) -> Json | None:
        table, _, name = key.partition("/")
        return FORMATS[table].save(self._state, name)

    def all(self) -> dict[str, Json]:
        return {key: row for key in self.all_keys() if (row := self.get(key))}

    def mark_changed(self, keys: Iterable[str]) -> None:
        self._state.changed_keys.update(keys)

    def take_changed_keys(self) -> set[str]:
        changed, self._state.changed_keys = self._state.changed_keys, set()
        return changed

    def take_changed(self) -> dict[str, Json | None]:
        """The rows that changed since the last call. None means that the row was deleted."""
        return {key: self.get(key) for key in (*sorted(self.take_changed_keys()), ENGINE_KEY)}

    def load(self, rows: Mapping[str, Json | None], skip_damaged: bool = False) -> None:
        """Loads all the rows of a state, or those that have changed. Raises Invalid if they cannot be read."""
        engine_row = rows.get(ENGINE_KEY) or {}
        if rows and (version := engine_row.get("v")) != FORMAT_VERSION:
            raise Invalid(f"the saved state has format {str(version)[:20]}; this release reads format {FORMAT_VERSION}")
        self._load(rows, skip_damaged)
        # The row says only whether any gang was waiting for a review. Reviewing one that has not changed does no harm.
        gangs = self._state.gangs
        if engine_row.get("gangs_changed"):
            gangs.changed.update(gangs.by_name, gangs.progress)
        else:
            gangs.changed.clear()

    def snapshot(self, key: str) -> object:
        """The row in a form that only `restore` reads. Pods and nodes never change in place, so they are not copied."""
        table, _, name = key.partition("/")
        if table == "node":
            return row if (row := self._state.ledger.row_of(name)).node else None
        return self._state.pods.get(name) if table == "pod" else self.get(key)

    def restore(self, snapshots: Mapping[str, Any]) -> None:
        """Sets these rows back to their snapshots, on an engine that only answers questions."""
        state = self._state
        self._load({key: row for key, row in snapshots.items() if not key.startswith(("pod/", "node/"))}, False)
        for key, value in snapshots.items():
            table, _, name = key.partition("/")
            if table == "node":
                state.set_node(value or NodeRow(name))
            elif table == "pod" and value is not state.pods.get(name):
                state.set_pod(value) if value else state.drop_pod(name)
        state.changed_keys.clear()
        state.gangs.changed.clear()

    def _load(self, rows: Mapping[str, Json | None], skip_damaged: bool) -> None:
        # Old planned holds are dropped first, since that puts their recipients back in the queue.
        for key in rows:
            if key.startswith("hold/"):
                self._state.drop_from_plan(key.removeprefix("hold/"))
        for key, row in rows.items():
            table, _, name = key.partition("/")
            try:
                if table in FORMATS:
                    FORMATS[table].load(self._state, name, row)
            except (KeyError, TypeError, AttributeError, ValueError) as error:
                if not skip_damaged:
                    raise Invalid(f"the saved row {shown(key)} is damaged ({error!r})") from None
        self._state.changed_keys.clear()
