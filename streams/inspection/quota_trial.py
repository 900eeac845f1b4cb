"""Tries changed quotas on a copy of the engine, since a change of quotas has every team counted anew."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

from streams.allocation import ENGINE_KEY, Engine
from streams.model.device_plugins import DevicePlugins
from streams.model.events import ObjectGone
from streams.model.quota import Quantities, Quota, read_quantities
from streams.model.quota_resources import GPUS, ONE_GPU, QuotaAmounts, in_own_names, is_of_gpus

_USUAL_NAME = "nvidia.com/gpu"


class QuotaTrial:
    """The copy reclaims even if the policy does not. It has the policy's quotas as objects, so they can change too."""

    def __init__(self, engine: Engine) -> None:
        policy, rows, teams = engine.policy, engine.rows, engine.policy.teams
        mode = "guarantee" if teams.reclaim == "never" else teams.reclaim
        open_to_change = teams.model_copy(update={"quotas": (), "read_quotas": True, "reclaim": mode})
        self.engine = Engine(policy.model_copy(update={"teams": open_to_change, "preemption": True}))
        unread = () if teams.read_quotas else engine.state.objects.every(Quota)
        left_out = {ENGINE_KEY, *(f"object/{each.uid}" for each in unread)}
        self.engine.rows.restore({key: rows.snapshot(key) for key in rows.all_keys() if key not in left_out})
        for each in teams.quotas:
            self.engine.apply(each.as_quota(policy.pool_label))
        self.edits: dict[str, tuple[Quota, dict[str, Any]]] = {}  # by UID: each quota, and what has changed in it
        self._originals: dict[str, Quota | ObjectGone] = {}

    def undo(self) -> None:
        for original in self._originals.values():
            self.engine.apply(original)
        self.edits, self._originals = {}, {}

    def raise_to(self, quota: Quota, field: Literal["min", "max"], amounts: QuotaAmounts) -> None:
        """A quota that does not exist yet is made."""
        quota, plugins = self._current(quota), self.engine.state.plugins
        given, other = (quota.limit, quota.guarantee) if field == "max" else (quota.guarantee, quota.limit)
        spelled = _spelled(amounts, (given, other), plugins)
        raised = tuple(sorted((dict(given) | dict(read_quantities(spelled, field))).items()))
        if field == "max":  # It is also an ElasticQuota's default weight.
            changed = replace(quota, limit=raised, weights=raised if quota.weights == given else quota.weights)
        else:
            changed = replace(
                quota, guarantee=raised, unlent=raised if given and quota.unlent == given else quota.unlent
            )
        earlier = self.edits[quota.uid][1].get(field, {}) if quota.uid in self.edits else {}
        self._edit(changed, {field: earlier | spelled})

    def lend(self, quota: Quota) -> None:
        self._edit(replace(self._current(quota), unlent=()), {"lends": True})

    def _current(self, quota: Quota) -> Quota:
        return self.edits[quota.uid][0] if quota.uid in self.edits else quota

    def _edit(self, quota: Quota, change: Mapping[str, Any]) -> None:
        before = self.engine.state.objects.by_uid.get(quota.uid)
        self._originals.setdefault(quota.uid, before if isinstance(before, Quota) else ObjectGone(quota.uid))
        self.edits[quota.uid] = quota, {**self.edits.get(quota.uid, (quota, {}))[1], **change}
        self.engine.apply(quota)


def _spelled(amounts: QuotaAmounts, examples: Iterable[Quantities], plugins: DevicePlugins) -> dict[str, str]:
    """Under the names of the first example that has the resource. GPUs are rounded up to whole ones."""
    found: dict[str, str] = {}
    for resource, amount in amounts.items():
        rounded = {resource: -(-amount // ONE_GPU) * ONE_GPU if is_of_gpus(resource) else amount}
        for named in (*examples, ((_USUAL_NAME if resource == GPUS else resource, 0),)):
            if own := {name: text for name, text in in_own_names(rounded, named, plugins).items() if text != "0"}:
                found = own | found
                break
    return found
