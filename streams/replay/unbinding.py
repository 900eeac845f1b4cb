"""Makes pods that a log finds bound pending again, so that a policy can place them."""

from collections.abc import Callable, Collection, Iterable, Iterator

from connectors.logs.records import Record
from streams.model import Json
from streams.model.device_plugins import DevicePlugins
from streams.model.dra.claims import RESOURCE_CLAIM_KIND, ResourceClaim
from streams.model.objects import read_object
from streams.model.pod import Pod, bound_node, metadata_text, read_pod
from streams.replay.timeline import EndOfInstant, Step


def unbound(timeline: Iterable[Step], plugins: DevicePlugins) -> Iterator[Step]:
    """Unbinds the pods with devices, which shows how a policy would pack a whole dump."""
    return with_pods_unbound(timeline, lambda item: _is_placed_anew(read_pod(item), plugins))


def with_pods_unbound(
    timeline: Iterable[Step], is_chosen: Callable[[Json], bool], nodes_gone: Collection[str] = ()
) -> Iterator[Step]:
    """A resource claim loses its allocation if all its pods do, or its node is gone. In a dump pods may come last."""
    uids, claims = set[str](), list[Record]()
    for step in timeline:
        if isinstance(step, EndOfInstant):
            yield from (_deallocated(each, uids, nodes_gone) for each in claims)
            claims = []
        elif step.item["kind"] == RESOURCE_CLAIM_KIND:
            claims.append(step)
            continue
        elif step.item["kind"] == "Pod" and bound_node(step.item) and is_chosen(step.item):
            uids.add(metadata_text(step.item, "uid"))
            step = step._replace(item=step.item | {"spec": step.item["spec"] | {"nodeName": None}})
        yield step


def belongs_to_its_node(pod: Pod) -> bool:
    """Whether it is a static pod, or that of a DaemonSet of any API group."""
    return pod.lifecycle.static or pod.lifecycle.controller_kind.partition(".")[0] == "DaemonSet"


def _is_placed_anew(pod: Pod, plugins: DevicePlugins) -> bool:
    stays = pod.shape.unsupported or belongs_to_its_node(pod) or pod.reservation or pod.terminating
    return not stays and (bool(pod.claim_refs) or plugins.asks_for_devices(pod.shape.demand))


def _deallocated(record: Record, uids: set[str], nodes_gone: Collection[str]) -> Record:
    if not isinstance(claim := read_object(record.item), ResourceClaim):
        return record
    is_on_a_gone_node = claim.allocation and claim.allocation.node in nodes_gone
    is_freed = is_on_a_gone_node or (claim.consumers and uids.issuperset(claim.consumers))
    return record._replace(item=record.item | {"status": {}}) if is_freed else record
