"""Koordinator's resource names, labels and annotations."""

from streams.model.device import FPGA, GPU, RDMA

# Resources
GPU_PERCENT = "koordinator.sh/gpu"
GPU_CORE = "koordinator.sh/gpu-core"
GPU_RATIO = "koordinator.sh/gpu-memory-ratio"
GPU_MEMORY = "koordinator.sh/gpu-memory"
GPU_SHARED = "koordinator.sh/gpu.shared"
VENDOR_GPUS = ("nvidia.com/gpu", "amd.com/gpu", "dcu.com/gpu")
KOORDINATOR_GPUS = frozenset((GPU_PERCENT, GPU_CORE, GPU_RATIO, GPU_MEMORY, GPU_SHARED))
BATCH_RESOURCES = ("kubernetes.io/batch-cpu", "kubernetes.io/batch-memory")

SHARE_RESOURCE = {GPU: GPU_RATIO, RDMA: "koordinator.sh/rdma", FPGA: "koordinator.sh/fpga"}
TYPE_OF_RESOURCE = {name: type_ for type_, name in SHARE_RESOURCE.items()} | dict.fromkeys(
    (*VENDOR_GPUS, GPU_PERCENT, GPU_CORE, GPU_MEMORY, GPU_SHARED), GPU
)
OLD_SPELLINGS = {
    f"kubernetes.io/{name}": f"koordinator.sh/{name}"
    for name in ("gpu", "gpu-core", "gpu-memory", "gpu-memory-ratio", "rdma", "fpga")
} | {name.replace("kubernetes.io", "koordinator.sh"): name for name in BATCH_RESOURCES}

# On pods
ALLOCATED = "scheduling.koordinator.sh/device-allocated"
ALLOCATE_HINT = "scheduling.koordinator.sh/device-allocate-hint"
JOINT_ALLOCATE = "scheduling.koordinator.sh/device-joint-allocate"
PARTITION_SPEC = "scheduling.koordinator.sh/gpu-partition-spec"
SCHEDULER_NAME = "scheduling.koordinator.sh/scheduler-name"
PREEMPTION_POLICY = "scheduling.koordinator.sh/preemption-policy"
ISOLATION_PROVIDER = "koordinator.sh/gpu-isolation-provider"
EVICTION_COST = "scheduling.koordinator.sh/eviction-cost"
EVICT = "descheduler.alpha.kubernetes.io/evict"
MIRROR = "kubernetes.io/config.mirror"
CONFIG_SOURCE = "kubernetes.io/config.source"
RESERVATION_ALLOCATED = "scheduling.koordinator.sh/reservation-allocated"
QUOTA_NAME = "quota.scheduling.koordinator.sh/name"
QUOTA_PREEMPTIBLE = "quota.scheduling.koordinator.sh/preemptible"
NOT_PREEMPTIBLE = ("scheduling.koordinator.sh/disable-preemptible", "true"), (QUOTA_PREEMPTIBLE, "false")

# On an ElasticQuota
QUOTA_PARENT = "quota.scheduling.koordinator.sh/parent"
QUOTA_LENDS = "quota.scheduling.koordinator.sh/allow-lent-resource"
QUOTA_WEIGHT = "quota.scheduling.koordinator.sh/shared-weight"
QUOTA_NAMESPACES = "quota.scheduling.koordinator.sh/namespaces"
SYSTEM_QUOTA = "koordinator-system-quota"  # the name of one

# On the members of a gang, and on its PodGroup
GANG_NAME = "gang.scheduling.koordinator.sh/name"
GANG_MINIMUM = "gang.scheduling.koordinator.sh/min-available"
GANG_WAITING_TIME = "gang.scheduling.koordinator.sh/waiting-time"
GANG_GROUPS = "gang.scheduling.koordinator.sh/groups"
GANG_MATCH_POLICY = "gang.scheduling.koordinator.sh/match-policy"
GANG_MATCH_POLICY_ALIAS = "pod-group.scheduling.sigs.k8s.io/match-policy"
GANG_TOPOLOGY = "gang.scheduling.koordinator.sh/network-topology-spec"
GANG_RANK = "gang.scheduling.koordinator.sh/network-topology-index"
NETWORK_SELECTOR = "scheduling.koordinator.sh/network-topology-selector"
GANG_MINIMUM_LABEL = "pod-group.scheduling.sigs.k8s.io/min-available"
GANG_LABELS = ("pod-group.scheduling.sigs.k8s.io", "pod-group.scheduling.sigs.k8s.io/name")

# On nodes and Devices
PARTITIONS = "scheduling.koordinator.sh/gpu-partitions"
PARTITION_POLICY = "node.koordinator.sh/gpu-partition-policy"
GPU_MODEL = "node.koordinator.sh/gpu-model"
GPU_VENDOR = "node.koordinator.sh/gpu-vendor"
NODE_RESERVATION = "node.koordinator.sh/reservation"
WELL_PLANNED = "node.koordinator.sh/secondary-device-well-planned"
