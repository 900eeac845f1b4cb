"""The `state` topic of one partition as a table, and as an engine that is ready to take over. No I/O."""

from collections.abc import Iterable

from connectors.topics.messages import Incoming
from connectors.topics.sizes import Limits
from streams.allocation import ENGINE_KEY, Engine, is_row_key
from streams.model import Invalid, Json
from streams.steps import checkpoint
from streams.steps.checkpoint import POLICY_KEY
from streams.steps.restoring import saved_policy, saved_row


class StateReplica:
    def __init__(self, limits: Limits) -> None:
        self.table: dict[str, Incoming] = {}
        self.is_whole = False  # whether it ends with a transaction
        self.end = 0  # the offset after the last record
        self._limits = limits
        self._engine: Engine | None = None
        self._unloaded: dict[str, None] = {}  # keys, in order

    @property
    def is_warm(self) -> bool:
        return self._engine is not None

    def take(self, batch: Iterable[Incoming]) -> None:
        for message in batch:
            self.table[message.key] = message
            self.is_whole, self.end = message.key == checkpoint.KEY, message.offset + 1
            if message.value is None:
                del self.table[message.key]
            if self._engine:
                self._unloaded[message.key] = None

    def load(self) -> Engine | None:
        """Brings the engine up to date. None if the state cannot be read; `restore` then says why."""
        engine, keys, self._engine, self._unloaded = self._engine, self._unloaded, None, {}
        try:
            policy = saved_policy(self._row(POLICY_KEY))
            if not engine or engine.policy != policy:
                engine, keys = Engine(policy), dict.fromkeys(self.table)
            if keys:
                keys.pop(ENGINE_KEY, None)
                engine.follow({key: self._row(key) for key in (*keys, ENGINE_KEY) if is_row_key(key)})
        except Invalid:
            return None
        self._engine = engine if ENGINE_KEY in self.table else None
        return self._engine

    def _row(self, key: str) -> Json | None:
        return saved_row(self.table[key], self._limits) if key in self.table else None
