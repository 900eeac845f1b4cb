"""Koordinator's resource names, labels and annotations."""

from streams.model.device import FPGA, GPU, RDMA

_BASE = "koordinator.sh/"
_SCHEDULING = "scheduling.koordinator.sh/"
_NODE = "node.koordinator.sh/"
_GANG = "gang.scheduling.koordinator.sh/"


# Resources
GPU_PERCENT = _BASE + "gpu"
GPU_CORE = _BASE + "gpu-core"
GPU_RATIO = _BASE + "gpu-memory-ratio"
GPU_MEMORY = _BASE + "gpu-memory"
GPU_SHARED = _BASE + "gpu.shared"
VENDOR_GPUS = ("nvidia.com/gpu", "amd.com/gpu", "dcu.com/gpu")
NPU_PREFIX = "huawei.com/npu-"

SHARE_RESOURCE = {GPU: GPU_RATIO, RDMA: _BASE + "rdma", FPGA: _BASE + "fpga"}
TYPE_OF_RESOURCE = {name: type_ for type_, name in SHARE_RESOURCE.items()} | dict.fromkeys(
    (*VENDOR_GPUS, GPU_PERCENT, GPU_CORE, GPU_MEMORY, GPU_SHARED), GPU
)
OLD_SPELLINGS = {
    f"kubernetes.io/{name}": _BASE + name
    for name in ("gpu", "gpu-core", "gpu-memory", "gpu-memory-ratio", "rdma", "fpga")
}

# On pods
ALLOCATED = _SCHEDULING + "device-allocated"
ALLOCATE_HINT = _SCHEDULING + "device-allocate-hint"
JOINT_ALLOCATE = _SCHEDULING + "device-joint-allocate"
PARTITION_SPEC = _SCHEDULING + "gpu-partition-spec"
RESERVATION_AFFINITY = _SCHEDULING + "reservation-affinity"
NUMA_TOPOLOGY_SPEC = _SCHEDULING + "numa-topology-spec"
ISOLATION_PROVIDER = _BASE + "gpu-isolation-provider"
EVICTION_COST = _SCHEDULING + "eviction-cost"
EVICT = "descheduler.alpha.kubernetes.io/evict"
MIRROR = "kubernetes.io/config.mirror"
CONFIG_SOURCE = "kubernetes.io/config.source"
RESERVATION_ALLOCATED = _SCHEDULING + "reservation-allocated"
NOT_PREEMPTIBLE = ((_SCHEDULING + "disable-preemptible", "true"), ("quota." + _SCHEDULING + "preemptible", "false"))

# On the members of a gang, and on its PodGroup
GANG_NAME = _GANG + "name"
GANG_MINIMUM = _GANG + "min-available"
GANG_WAITING_TIME = _GANG + "waiting-time"
GANG_GROUPS = _GANG + "groups"
GANG_MATCH_POLICY = _GANG + "match-policy"
GANG_TOPOLOGY = _GANG + "network-topology-spec"
GANG_RANK = _GANG + "network-topology-index"
NETWORK_SELECTOR = _SCHEDULING + "network-topology-selector"
GANG_MINIMUM_LABEL = "pod-group.scheduling.sigs.k8s.io/min-available"
GANG_LABELS = ("pod-group.scheduling.sigs.k8s.io", "pod-group.scheduling.sigs.k8s.io/name")

# On nodes and Devices
PARTITIONS = _SCHEDULING + "gpu-partitions"
PARTITION_POLICY = _NODE + "gpu-partition-policy"
GPU_MODEL = _NODE + "gpu-model"
GPU_VENDOR = _NODE + "gpu-vendor"
WELL_PLANNED = _NODE + "secondary-device-well-planned"
