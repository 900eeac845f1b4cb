"""LeaderWorkerSet. Each of its groups is a gang."""

from streams.model.ecosystem.declaration import Declaration, PodFields
from streams.model.fields import as_integer
from streams.model.gang import GangSpec, Startup, read_minimum

NAME = "leaderworkerset.sigs.k8s.io/name"
GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"
WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
SIZE = "leaderworkerset.sigs.k8s.io/size"  # with the leader
EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"


def declaration(pod: PodFields) -> Declaration | None:
    """The gang has the name of its leader."""
    return Declaration(f"{pod.labels[NAME]}-{pod.labels[GROUP_INDEX]}") if _is_in_a_group(pod) else None


def startup_spec(pod: PodFields) -> GangSpec:
    if not _is_in_a_group(pod):
        return GangSpec()
    size = GangSpec.reading("minimum", lambda: read_minimum(pod.annotations[SIZE], SIZE))
    return GangSpec.merged((size, GangSpec.of(startup=Startup.LEADER_FIRST)))


def _is_in_a_group(pod: PodFields) -> bool:
    has_others = SIZE in pod.annotations and as_integer(pod.annotations[SIZE]) != 1
    return has_others and NAME in pod.labels and GROUP_INDEX in pod.labels
