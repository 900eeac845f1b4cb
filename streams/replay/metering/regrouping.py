"""Shows a run's pods under the teams of another policy, which has no say in where they go."""

from streams.allocation import Engine, State
from streams.model import Policy

_COPIED = ("pod/", "node/", "object/")


def with_teams_of(policy: Policy, other: Policy) -> Policy:
    teams = policy.teams.model_copy(update={"quotas": other.teams.quotas, "read_quotas": other.teams.read_quotas})
    return policy.model_copy(update={"teams": teams, "pool_label": other.pool_label})


class Regrouping:
    def __init__(self, policy: Policy) -> None:
        self.engine, self._is_new = Engine(policy), True

    def follow(self, engine: Engine, changed: set[str]) -> State:
        keys, self._is_new = engine.rows.all_keys() if self._is_new else changed, False
        copied = (key for key in sorted(keys) if key.startswith(_COPIED))
        self.engine.rows.restore({key: engine.rows.snapshot(key) for key in copied})
        return self.engine.state
