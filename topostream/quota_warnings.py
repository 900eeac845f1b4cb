"""Names each wrong quota once, at the line that it came from."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

from connectors.logs.cursor import name_of
from connectors.logs.problems import Problem
from connectors.logs.records import Record
from connectors.logs.settings import read_settings
from streams.allocation import State, quota_problems
from streams.model import Policy
from streams.model.ecosystem.quotas import QUOTA_READERS
from streams.model.objects import kind_of
from streams.model.pod import metadata_text
from streams.model.quota import IN_THE_POLICY, Quota
from streams.replay.timeline import Step

_Step = TypeVar("_Step", bound=Step)
_KINDS = {kind.partition(".")[0] for kind in QUOTA_READERS}

# By the UID of each of a policy's quotas: a problem with no cause yet, which gives its file and line.
QuotaPlaces = Mapping[str, Problem]


def places_in(policy: Policy, path: str | None) -> QuotaPlaces:
    uids = [each.as_quota(policy.pool_label).uid for each in policy.teams.quotas]
    if not (uids and path and os.path.isfile(path)):  # A pipe cannot be read again.
        return dict.fromkeys(uids, Problem(name_of(path) if path else "<policy>", None, ""))
    settings = read_settings(path)
    return {uid: settings.problem(("teams", "quotas", index, "name"), "") for index, uid in enumerate(uids)}


class QuotaWarnings:
    """It serves one run."""

    def __init__(self, report: Callable[[Problem], None], source: str, in_policy: QuotaPlaces) -> None:
        self._report, self._somewhere, self._in_policy = report, Problem(source, None, ""), in_policy
        self._in_logs: dict[tuple[str, str, str], Problem] = {}  # by kind, namespace and name
        self._told: set[tuple[str, str]] = set()
        self._checked: object = None

    def watch(self, steps: Iterable[_Step]) -> Iterator[_Step]:
        for step in steps:
            if isinstance(step, Record) and step.item and step.item["kind"] in _KINDS:
                namespace, name = (metadata_text(step.item, key) for key in ("namespace", "name"))
                self._in_logs[kind_of(step.item), namespace or "default", name] = step.problem("")
            yield step

    def check(self, state: State) -> None:
        """Call it after each instant. It goes over the teams only if the quotas or the pool's GPUs have changed."""
        if not (teams := state.teams).active:
            return
        teams.refresh()
        if (version := (teams.tree, teams.capacity.version)) == self._checked:
            return
        self._checked = version
        for quota, message in quota_problems(state):
            if (quota.uid, message) not in self._told:
                self._told.add((quota.uid, message))
                self._report(replace(self._place_of(quota), cause=f"{quota.title}: {message}"))

    def _place_of(self, quota: Quota) -> Problem:
        if quota.kind == IN_THE_POLICY:
            return self._in_policy.get(quota.uid, self._somewhere)
        return self._in_logs.get((quota.kind, quota.namespace, quota.name), self._somewhere)
