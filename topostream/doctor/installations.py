"""The installations of topostream that Leases show, and whether two answer to one scheduler name."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from connectors.kubernetes.lease import SCHEDULER_NAMES
from streams.inspection.words import counted, some
from streams.model import Invalid, Json
from streams.model.fields import dig
from streams.model.instants import SECOND, read_time
from streams.model.pod import metadata_text
from topostream.doctor.checks import FAULT, NOTE, OK, UNCHECKED, WARNING, Check, about
from topostream.doctor.facts import ClusterFacts

_NAME = re.compile(r"(.+)-(binder|connectors)")
_MARGIN_SECONDS = 30  # The holder's clock may differ from the API server's.
_SCHEDULER_OF_LEASE = {"kube-scheduler": "default-scheduler"}  # Others name their Lease as themselves.


class Installation(NamedTuple):
    namespace: str
    prefix: str
    is_running: bool
    names: tuple[str, ...]  # empty if its Leases do not say

    def __str__(self) -> str:
        return f"{self.namespace}/{self.prefix}"


def installations_in(facts: ClusterFacts, prefix: str) -> tuple[Installation | None, list[Installation]]:
    """Ours, and the others."""
    leases = defaultdict[tuple[str, str], dict[str, Json]](dict)
    for lease in facts.leases:
        if match := _NAME.fullmatch(metadata_text(lease, "name")):
            leases[metadata_text(lease, "namespace"), match[1]][match[2]] = lease
    found = {}
    for place, by_role in sorted(leases.items()):
        held = {role: lease for role, lease in by_role.items() if _is_held(lease, facts.now)}
        # After a move to Kafka, the binder's Lease keeps the names that it had before.
        telling = held.get("connectors") or held.get("binder") or by_role.get("connectors") or by_role["binder"]
        names = str(dig(telling, "metadata", "annotations", SCHEDULER_NAMES) or "")
        # Any program may call a Lease NAME-binder. Older releases wrote no names, but had both Leases.
        if names or len(by_role) == 2 or place == (facts.namespace, prefix):
            found[place] = Installation(*place, bool(held), tuple(filter(None, names.split(","))))
    return found.pop((facts.namespace, prefix), None), list(found.values())


def check_installations(facts: ClusterFacts, prefix: str, names: Sequence[str], pending: int) -> Iterator[Check]:
    """`pending` counts the unbound pods that ask for one of `names`."""
    ours, others = installations_in(facts, prefix)
    if facts.own_leases:
        yield facts.own_leases.leaves("installations/unread", f"whether {facts.namespace}/{prefix} runs")
    else:
        yield _own_state(ours, f"{facts.namespace}/{prefix}", names, pending)
    if facts.other_leases:
        yield facts.other_leases.leaves("installations/unread", "for a second installation")
        return
    clashes = [*(check for each in others for check in _clash(each, names)), *_other_schedulers(facts, names)]
    yield from clashes
    if not clashes:
        yield Check(OK, "installations/alone", f"no Lease shows another installation that answers to {some(names)}")


def _own_state(ours: Installation | None, place: str, names: Sequence[str], pending: int) -> Check:
    if not (ours and ours.is_running):
        message = f"no worker of {place} holds a Lease"
        message += f", with {counted(pending, 'pod')} pending for {some(names)}" if pending else ""
        remedy = "install or start it; if it runs, give this its --prefix and --lease-namespace"
        return Check(WARNING if pending else NOTE, "installations/not-running", message, remedy)
    if ours.names and set(ours.names) != set(names):
        message = f"{place} answers to {some(ours.names)}, but this policy has {some(names)}"
        return Check(WARNING, "installations/other-names", message, "give --policy the file that it runs with")
    answers = f", and answers to {some(ours.names)}" if ours.names else ""
    return Check(OK, "installations/running", f"a worker of {place} holds its Lease{answers}")


def _clash(other: Installation, names: Sequence[str]) -> Iterator[Check]:
    shared = some([name for name in other.names if name in names])
    if_ours = f"if it is the one that you mean, give --lease-namespace {other.namespace} --prefix {other.prefix}"
    if other.is_running and shared:
        message = f"the installation {other} answers to {shared} too, so both would place the same pods"
        remedy = f"stop one, or give each its own schedulerNames; {if_ours}"
        yield about([other], FAULT, "installations/same-name", message, remedy)
    elif other.is_running and not other.names:
        message = f"could not check the names of {other}: its Leases do not say them, as those of older releases do not"
        yield about([other], UNCHECKED, "installations/unread", message, f"read its schedulerNames; {if_ours}")
    elif shared:
        message = f"the installation {other} last answered to {shared}, and holds no Lease now"
        yield about([other], NOTE, "installations/stopped", message, "if it is gone for good, delete its Leases")


def _other_schedulers(facts: ClusterFacts, names: Sequence[str]) -> Iterator[Check]:
    for lease in facts.leases:
        own = metadata_text(lease, "name")
        if (name := _SCHEDULER_OF_LEASE.get(own, own)) in names and _is_held(lease, facts.now):
            place = f"{metadata_text(lease, 'namespace')}/{own}"
            message = f"the Lease {place} is held, so another scheduler may answer to {name} too"
            remedy = f"stop that scheduler, or take {name} out of schedulerNames"
            yield about([place], WARNING, "installations/other-scheduler", message, remedy)


def _is_held(lease: Json, now: int) -> bool:
    spec = lease.get("spec") or {}
    with suppress(Invalid):
        lasts = ((spec.get("leaseDurationSeconds") or 0) + _MARGIN_SECONDS) * SECOND
        return bool(spec.get("holderIdentity")) and now < read_time(spec.get("renewTime"), "renewTime") + lasts
    return False
