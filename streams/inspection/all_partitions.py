"""Merges the states of all partitions into one engine, for questions about the whole cluster. It decides nothing."""

from collections.abc import Mapping, Sequence

import orjson

from streams.allocation import Engine
from streams.model import Json, Policy
from streams.model.fields import frozen


class AllPartitions:
    def __init__(self) -> None:
        self.engine = Engine(Policy())
        self._holders: dict[str, dict[int, bytes]] = {}  # each row's value in each partition
        self._apart: dict[int, Engine | None] = {}  # each partition's own engine, once it has been asked for

    def set_policy(self, policy: Policy) -> None:
        if policy != self.engine.policy:
            self.engine = self.engine.with_policy(policy)
            self._apart = dict.fromkeys(self._apart)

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
        if own := self._apart.setdefault(partition, None):
            own.rows.load(rows, skip_damaged=True)

    def partitions_of(self, key: str) -> tuple[int, ...]:
        return tuple(self._holders.get(key, ()))

    def engines(self) -> list[Engine]:
        """One for each partition. A scheduler sees only its own, so these give its answers."""
        if len(self._apart) <= 1:
            return [self.engine]
        return [self._apart[partition] or self._build(partition) for partition in sorted(self._apart)]

    def _build(self, partition: int) -> Engine:
        rows = {key: orjson.loads(each[partition]) for key, each in self._holders.items() if partition in each}
        engine = self._apart[partition] = Engine(self.engine.policy)
        engine.rows.load(rows, skip_damaged=True)
        return engine


def engine_with(engines: Sequence[Engine], uid: str) -> Engine:
    """A bound pod may be in several partitions. This gives the one that has its node."""

    def has_its_node(engine: Engine) -> bool:
        ledger = engine.state.ledger
        return bool((resident := ledger.residents.get(uid)) and ledger.row_of(resident.node).node)

    return max(engines, key=lambda engine: (uid in engine.state.pods, has_its_node(engine)))
