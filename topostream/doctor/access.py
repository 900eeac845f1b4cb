"""Which rights the scheduler lacks, and what each costs."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from connectors.kubernetes import elastic_quotas, rights
from connectors.kubernetes.kinds import KIND_NAMED, WATCHED
from connectors.kubernetes.rights import Right
from streams.inspection.words import some
from streams.model import Policy
from streams.model.ecosystem import volcano
from topostream.doctor.checks import FAULT, NOTE, OK, WARNING, Check, Unread, about
from topostream.doctor.facts import ClusterFacts, Reviewed

_TO_MAKE_NAMESPACE = Right("create", "namespaces")
_STOPS = "`topostream run` would exit"


class _RightsFor(NamedTuple):
    rights: list[Right]
    without: str
    kind: str = ""  # they are needed only where this is served
    is_wanted: Callable[[Policy], bool] = lambda _: True


def _needs(namespace: str) -> Iterator[_RightsFor]:
    for kind in sorted(WATCHED, key=lambda kind: bool(kind.without)):
        watching = _RightsFor(rights.to_watch([kind]), kind.without or _STOPS, kind.name)
        yield watching._replace(is_wanted=lambda policy: policy.teams.read_quotas) if kind.is_quota else watching
    yield _RightsFor([*rights.TO_BIND, *rights.to_lead(namespace)], _STOPS)
    for pods, needed in rights.TO_ALLOCATE.items():
        yield _RightsFor(needed, f"{pods} may fail to bind", "ResourceClaim")
    yield _RightsFor(rights.TO_TAINT, "another scheduler may take room that we clear for a pod")
    yield _RightsFor(rights.TO_ENQUEUE, "a job with a Volcano PodGroup gets no pods from us", volcano.POD_GROUP)
    for name in elastic_quotas.SUBRESOURCES:
        writing = [elastic_quotas.right_to_write(KIND_NAMED[name])]
        yield _RightsFor(writing, "a quota's status.used is not written", name, _writes_status)


def _writes_status(policy: Policy) -> bool:
    return policy.teams.read_quotas and policy.teams.write_status


def every_right(namespace: str) -> list[Right]:
    return [*(right for need in _needs(namespace) for right in need.rights), _TO_MAKE_NAMESPACE]


def check_rights(facts: ClusterFacts, policy: Policy, is_running: bool) -> Iterator[Check]:
    if facts.unreviewed:
        yield facts.unreviewed.leaves("rights/unread", "the rights of the scheduler's service account")
    if not (reviewed := facts.reviewed):
        return
    missing = defaultdict[str, list[Right]](list)
    for need in _needs(facts.namespace):
        if facts.may_serve(need.kind) and need.is_wanted(policy):
            for right in filter(reviewed.lacking.__contains__, need.rights):
                missing[need.without].append(right)
    if absent := reviewed.instead_of and f"there is no service account {reviewed.instead_of}":
        if is_running and _STOPS in missing:  # So it does not run as this user.
            yield Unread(absent, "name its account with --rights-of").leaves("rights/unread", "the scheduler's rights")
            return
        remedy = "run this again after installing, or name one with --rights-of"
        yield Check(NOTE, "rights/own", f"{absent}, so your own rights were checked", remedy)
    for without, lacked in missing.items():
        level, kind = (FAULT, "rights/required") if without == _STOPS else (WARNING, "rights/optional")
        message = f"{reviewed.whose} may not {some(list(map(str, lacked)))}, so {without}"
        yield about(lacked, level, kind, message, _remedy(reviewed, lacked))
    if facts.lacks_namespace and _TO_MAKE_NAMESPACE in reviewed.lacking:
        message = f"there is no namespace {facts.namespace} for the Leases, and {reviewed.whose} may not create it"
        yield Check(FAULT, "rights/namespace", message, "create it, or give --lease-namespace")
    elif not missing:
        yield Check(OK, "rights/complete", f"{reviewed.whose} has the rights that the scheduler needs here")


def _remedy(reviewed: Reviewed, lacked: list[Right]) -> str:
    remedy = "bind the roles of config/manifests/rbac.yaml to it, as the chart does"
    if reviewed.is_own:
        remedy = "if the scheduler is to run as this user, bind the roles of config/manifests/rbac.yaml to it"
    return remedy + "; is --lease-namespace right?" * all(each.namespace for each in lacked)
