"""Every Kubernetes kind that topostream reads.

A kind is registered by adding it to KINDS. Its watch, its trimming, its topic and the rights that we check at start-up
all follow from that entry. docs/internals.md, under "Adding a watched kind", says how the engine then gets to use it.
"""

import unicodedata
from typing import NamedTuple

from connectors.kubernetes import trimming
from connectors.kubernetes.taints import without_our_taints
from connectors.kubernetes.trimming import Json, Trim, keep, keep_in_each, keep_object, keep_readiness

DRA_GROUP = "resource.k8s.io"


class Kind(NamedTuple):
    name: str  # followed by its API group, if several projects have a kind of this name
    api_version: str
    plural: str
    trim: Trim
    without: str = ""  # what is lost if we may not read it; if empty, we cannot schedule safely without it
    is_custom: bool = False  # its CRD or feature gate may be missing, and we then go on without it
    per_pool: bool = False  # it has a topic of its own, split by pool; other kinds share the `cluster` topic
    binder_reads: bool = False  # the binder watches it too, for its last check before a Binding
    watched: bool = True  # False if it is only read from files
    older_versions: tuple[str, ...] = ()  # tried in turn if the server does not have `api_version`
    needs: str = ""  # we go without this kind too while we cannot read that one

    @property
    def bare_name(self) -> str:
        """As in an object's `kind` field."""
        return self.name.partition(".")[0]

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def is_dra(self) -> bool:
        return self.group == DRA_GROUP

    @property
    def is_quota(self) -> bool:
        return self.without == _NO_QUOTAS

    @property
    def resource(self) -> str:
        """As kubectl spells it."""
        return f"{self.plural}.{self.group}".rstrip(".")

    @property
    def discovery_path(self) -> str:
        return f"/{'apis' if self.group else 'api'}/{self.api_version}"

    @property
    def path(self) -> str:
        return f"{self.discovery_path}/{self.plural}"

    def in_each_version(self) -> list["Kind"]:
        return [self, *(self._replace(api_version=f"{self.group}/{each}") for each in self.older_versions)]


_KOORDINATOR = "scheduling.koordinator.sh/v1alpha1"
_NAME = keep("name", "namespace", "uid", "resourceVersion")
_PHASE = keep("phase")
_TEMPLATE = keep(spec=keep("nodeName"))

_RESERVATION_SPEC = keep(template=keep(spec=trimming.POD_SPEC))
_RESERVATION = keep_object(spec=_RESERVATION_SPEC, status=keep("phase", "nodeName", "allocatable"))
_CLAIM = keep_object(spec=trimming.CLAIM_SPEC, status=_PHASE)
_IN_TREE_DISKS = "awsElasticBlockStore", "azureDisk", "cinder", "gcePersistentDisk", "portworxVolume"
_VOLUME_SPEC = keep(
    *trimming.STORAGE_FIELDS,
    "capacity",
    "nodeAffinity",
    claimRef=keep("namespace", "name", "uid"),
    csi=keep("driver", "volumeHandle"),
    **dict.fromkeys(_IN_TREE_DISKS, keep()),
)
_VOLUME = keep_object(spec=_VOLUME_SPEC, status=_PHASE)
_STORAGE_CLASS = keep_object("provisioner", "volumeBindingMode", "allowedTopologies")
_CSI_NODE = keep_object(metadata=_NAME, spec=keep(drivers=keep_in_each(keep("name", "allocatable"))))
_NAMESPACE = keep_object(metadata=keep("name", "uid", "resourceVersion", "labels"))
_POD_GROUP = keep_object(spec=keep("minMember", "scheduleTimeoutSeconds"))
_VOLCANO_SPEC = keep("minMember", "minTaskMember", "networkTopology", "queue", "subGroupPolicy")
_VOLCANO_GROUP = keep_object(spec=_VOLCANO_SPEC, status=_PHASE)
_KAI_SPEC = keep("minMember", "minSubGroup", "preemptibility", "queue", "subGroups", "topologyConstraint")
_KAI_GROUP = keep_object(spec=_KAI_SPEC)
_NATIVE_FIELDS = "disruptionMode", "parentCompositePodGroupName", "preemptionPolicy"
_NATIVE_GROUP = keep_object(spec=keep(*_NATIVE_FIELDS, "schedulingConstraints", "schedulingPolicy"))
_WORKLOAD = keep_object(spec=keep("podGroups"))
_NETWORK = keep_object(spec=keep("networkTopologySpec"))
_BUDGET_SPEC = keep("selector", "minAvailable", "maxUnavailable", "unhealthyPodEvictionPolicy")
_BUDGET = keep_object(metadata=_NAME, spec=_BUDGET_SPEC, status=keep("disruptionsAllowed"))
_REPLICAS = keep_object(metadata=_NAME, spec=keep("replicas", template=_TEMPLATE))
_OWNED_FIELDS = "name", "namespace", "uid", "resourceVersion", "ownerReferences"
_OWNED = keep(*_OWNED_FIELDS, annotations=trimming.keep_annotations)
_STATEFUL_SET = keep_object(metadata=_OWNED, spec=keep("replicas", template=_TEMPLATE))
_JOB_TEMPLATE = keep(metadata=keep(annotations=trimming.keep_annotations), spec=keep("nodeName"))
_JOB_FAILURES = "backoffLimit", "backoffLimitPerIndex", "podFailurePolicy"
_JOB_SPEC = keep(
    "activeDeadlineSeconds", "parallelism", "completions", "suspend", *_JOB_FAILURES, template=_JOB_TEMPLATE
)
_JOB_LABELS = keep("kueue.x-k8s.io/max-exec-time-seconds")
_JOB_METADATA = keep(*_OWNED_FIELDS, annotations=trimming.keep_annotations, labels=_JOB_LABELS)
_JOB_STATUS = keep("failed", "failedIndexes", "startTime", "succeeded")
_JOB = keep_object(metadata=_JOB_METADATA, spec=_JOB_SPEC, status=_JOB_STATUS)
_NODE_STATUS = keep("allocatable", "capacity", conditions=keep_readiness)
_NODE_SPEC = keep("taints", "unschedulable")
_NODE = keep_object(spec=lambda spec: without_our_taints(_NODE_SPEC(spec)), status=_NODE_STATUS)
_DEVICE_INFO = keep("type", "id", "minor", "health", "labels", "resources", "topology", "vfGroups")
_DEVICE = keep_object(spec=keep(devices=keep_in_each(_DEVICE_INFO)))
_POD = keep_object(spec=trimming.POD_SPEC, status=trimming.POD_STATUS)
_PRIORITY_CLASS = keep_object("value", "globalDefault", "preemptionPolicy")

_DRA = f"{DRA_GROUP}/v1"
# A spec is kept whole, since a field that we do not know may be a constraint, and config goes into the allocation.
_DEVICE_CLASS = keep_object("spec", metadata=keep("name", "uid", "resourceVersion", "creationTimestamp"))
_NAMED_SPEC = keep_object("spec", metadata=_NAME)
_ALLOCATION = keep("allocationTimestamp", "nodeSelector", devices=keep("results"))
_CLAIM_STATUS = keep("reservedFor", allocation=_ALLOCATION)
_CLAIM_METADATA = keep(
    "name", "namespace", "uid", "resourceVersion", "deletionTimestamp", "finalizers", "ownerReferences"
)
_RESOURCE_CLAIM = keep_object("spec", metadata=_CLAIM_METADATA, status=_CLAIM_STATUS)

# Koordinator rewrites a quota's other annotations every second.
_QUOTA_ANNOTATIONS = keep("quota.scheduling.koordinator.sh/namespaces", "quota.scheduling.koordinator.sh/shared-weight")
_QUOTA_FIELDS = keep(
    "name", "namespace", "uid", "resourceVersion", "creationTimestamp", "labels", annotations=_QUOTA_ANNOTATIONS
)


def _quota_metadata(metadata: object) -> object:
    """Empty annotations are left out, or the first that Koordinator writes would count as a change."""
    if isinstance(kept := _QUOTA_FIELDS(metadata), dict) and kept.get("annotations") == {}:
        del kept["annotations"]
    return kept


_ELASTIC_QUOTA = keep_object(metadata=_quota_metadata, spec=keep("min", "max"))
_VOLCANO_QUEUE_SPEC = keep("capability", "deserved", "guarantee", "parent", "reclaimable", "weight")
_VOLCANO_QUEUE = keep_object(metadata=_quota_metadata, spec=_VOLCANO_QUEUE_SPEC)
_KAI_QUEUE = keep_object(metadata=_quota_metadata, spec=keep("parentQueue", "reclaimMinRuntime", "resources"))

_NO_QUOTAS = "those quotas do not apply"
_NO_DRA = "pods with resource claims wait"
_NO_CLAIMS = "pods with volume claims wait"
_NO_GROUPS = "pods that name one of these groups wait"
_NO_REPLICAS = "the descheduler counts a workload's replicas from its pods"


def _pod_group(group: str, version: str, trim: Trim, *older_versions: str) -> Kind:
    name, api_version = f"PodGroup.{group}", f"{group}/{version}"
    return Kind(name, api_version, "podgroups", trim, _NO_GROUPS, is_custom=True, older_versions=older_versions)


def _quota(name: str, api_version: str, trim: Trim) -> Kind:
    return Kind(name, api_version, f"{name.partition('.')[0].lower()}s", trim, _NO_QUOTAS, is_custom=True)


# Kinds are listed in this order. Pods come last, so that a recording has what they refer to before it has them.
KINDS = (
    # A Reservation holds devices, so without these we could grant one twice.
    Kind("Reservation", _KOORDINATOR, "reservations", _RESERVATION, is_custom=True, binder_reads=True),
    Kind("PersistentVolumeClaim", "v1", "persistentvolumeclaims", _CLAIM, _NO_CLAIMS, binder_reads=True),
    Kind("PersistentVolume", "v1", "persistentvolumes", _VOLUME, _NO_CLAIMS, binder_reads=True),
    Kind("StorageClass", "storage.k8s.io/v1", "storageclasses", _STORAGE_CLASS, "pods with unbound claims wait"),
    Kind("CSINode", "storage.k8s.io/v1", "csinodes", _CSI_NODE, "a node may get more volumes than it can attach"),
    Kind("Namespace", "v1", "namespaces", _NAMESPACE, "a namespaceSelector sees only the name of a namespace"),
    Kind("PodGroup", "scheduling.sigs.k8s.io/v1alpha1", "podgroups", _POD_GROUP, _NO_GROUPS, is_custom=True),
    _pod_group("scheduling.x-k8s.io", "v1alpha1", _POD_GROUP),
    _pod_group("scheduling.volcano.sh", "v1beta1", _VOLCANO_GROUP),
    _pod_group("scheduling.run.ai", "v2alpha2", _KAI_GROUP),
    _pod_group("scheduling.k8s.io", "v1beta1", _NATIVE_GROUP, "v1alpha3", "v1alpha2"),
    # Only Kubernetes 1.35 has pods name a Workload. Later ones keep just templates in it.
    Kind(
        "Workload.scheduling.k8s.io", "scheduling.k8s.io/v1alpha1", "workloads", _WORKLOAD, _NO_GROUPS, is_custom=True
    ),
    _quota("ElasticQuota", "scheduling.sigs.k8s.io/v1alpha1", _ELASTIC_QUOTA),
    _quota("ElasticQuota.scheduling.x-k8s.io", "scheduling.x-k8s.io/v1alpha1", _ELASTIC_QUOTA),
    _quota("Queue.scheduling.volcano.sh", "scheduling.volcano.sh/v1beta1", _VOLCANO_QUEUE),
    _quota("Queue.scheduling.run.ai", "scheduling.run.ai/v2", _KAI_QUEUE),
    Kind(
        "ClusterNetworkTopology",
        _KOORDINATOR,
        "clusternetworktopologies",
        _NETWORK,
        "network layers come from the policy or from node labels",
        is_custom=True,
    ),
    Kind(
        "PodDisruptionBudget",
        "policy/v1",
        "poddisruptionbudgets",
        _BUDGET,
        "preemption ignores disruption budgets, and the descheduler learns of them only when an eviction is refused",
    ),
    Kind("ReplicaSet", "apps/v1", "replicasets", _REPLICAS, _NO_REPLICAS),
    Kind("StatefulSet", "apps/v1", "statefulsets", _STATEFUL_SET, _NO_REPLICAS),
    Kind("Job", "batch/v1", "jobs", _JOB, "a Job's gang annotation, progress and limits are not seen"),
    Kind("DeviceClass", _DRA, "deviceclasses", _DEVICE_CLASS, _NO_DRA, is_custom=True, binder_reads=True),
    Kind(
        "DeviceTaintRule",
        _DRA,
        "devicetaintrules",
        _NAMED_SPEC,
        "devices are used although a rule taints them",
        is_custom=True,
        older_versions=("v1beta2", "v1alpha3"),
    ),
    Kind(
        "ResourceSlice",
        _DRA,
        "resourceslices",
        _NAMED_SPEC,
        _NO_DRA,
        is_custom=True,
        binder_reads=True,
        needs="ResourceClaim",  # Only the claims say which of its devices are in use.
    ),
    Kind("ResourceClaim", _DRA, "resourceclaims", _RESOURCE_CLAIM, _NO_DRA, is_custom=True, binder_reads=True),
    # In a live cluster the controller manager makes the claims.
    Kind("ResourceClaimTemplate", _DRA, "resourceclaimtemplates", _NAMED_SPEC, watched=False),
    # A live API server has already written each pod's priority into its spec.
    Kind("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses", _PRIORITY_CLASS, watched=False),
    Kind("Node", "v1", "nodes", _NODE, per_pool=True, binder_reads=True),
    Kind(
        "Device",
        _KOORDINATOR,
        "devices",
        _DEVICE,
        "devices are only counted, and pods that ask for Koordinator's resources wait",
        is_custom=True,
        per_pool=True,
        binder_reads=True,
    ),
    Kind("Pod", "v1", "pods", _POD, per_pool=True, binder_reads=True),
)
WATCHED = tuple(kind for kind in KINDS if kind.watched)
KIND_NAMED = {kind.name: kind for kind in KINDS}


def intended_kind(name: str) -> str:
    """The kind of ours that `name` is a misspelling of, or else `name` itself."""
    plain = unicodedata.normalize("NFKC", name).strip(" .").lower()
    return next((ours for ours in KIND_NAMED if ours.lower() == plain), name)


def qualified_kind(item: Json) -> str:
    """The name of the object's `Kind`. If it has none, the API group tells it from ours: others have a Node too."""
    name, version = str(item["kind"]), item.get("apiVersion")
    group, ours = version.rpartition("/")[0] if isinstance(version, str) else None, KIND_NAMED.get(name)
    return name if group in (None, ours.group if ours else "") else f"{name}.{group or 'core'}"


def trimmed(item: Json) -> Json | None:
    """The fields of the object that bear on scheduling, or None for a kind that we do not use."""
    kind = KIND_NAMED.get(qualified_kind(item))
    return kind.trim(item) if kind else None
