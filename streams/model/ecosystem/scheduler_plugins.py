"""The coscheduling PodGroup of kubernetes-sigs/scheduler-plugins. Koordinator's is an older version of it."""

from streams.model.ecosystem.declaration import Declaration, PodFields, by_pod_group
from streams.model.fields import Json, integer
from streams.model.gang import LONGEST_WAITING_TIME, GangSpec, read_minimum
from streams.model.instants import SECOND

POD_GROUP = "PodGroup.scheduling.x-k8s.io"
ELASTIC_QUOTA = "ElasticQuota.scheduling.x-k8s.io"
GROUP_LABEL = "scheduling.x-k8s.io/pod-group"


def declaration(pod: PodFields) -> Declaration | None:
    return by_pod_group(pod, POD_GROUP, pod.labels.get(GROUP_LABEL))


def group_spec(spec: Json) -> GangSpec:
    values = {}
    if spec.get("minMember") is not None:
        values["minimum"] = read_minimum(spec["minMember"], "spec.minMember")
    if (seconds := integer(spec.get("scheduleTimeoutSeconds"), "spec.scheduleTimeoutSeconds")) > 0:
        values["waiting_time"] = min(seconds * SECOND, LONGEST_WAITING_TIME)
    return GangSpec.of(**values)
