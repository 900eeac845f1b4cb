"""Merges the states of all partitions into one engine, for questions about the whole cluster. It decides nothing."""

from collections.abc import Mapping

import orjson

from streams.allocation import Engine
from streams.model import Json, Policy
from streams.model.fields import frozen


class AllPartitions:
    def __init__(self) -> None:
        self.engine = Engine(Policy())
        self._holders: dict[str, dict[int, bytes]] = {}  # each row's value in each partition

    def set_policy(self, policy: Policy) -> None:
        if policy != self.engine.policy:
            self.engine = self.engine.with_policy(policy)

    def update(self, partition: int, rows: Mapping[str, Json | None]) -> None:
        """Applies the rows of one or more whole transactions. Raises Invalid if their format is unknown."""
        news = {}
        for key, row in rows.items():
            holders = self._holders.setdefault(key, {})
            holders.pop(partition, None)
            if row:
                holders[partition] = frozen(row)
            news[key] = row or (orjson.loads([*holders.values()][-1]) if holders else None)
            if not holders:
                del self._holders[key]
        changed = self.engine.rows.take_changed_keys()  # Taken first, since loading clears them.
        self.engine.rows.load(news, skip_damaged=True)
        self.engine.rows.mark_changed(changed | news.keys())
