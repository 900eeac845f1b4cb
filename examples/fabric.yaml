# A block of one node and a block of two. Written by make_examples.py.
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: ClusterNetworkTopology
metadata: {name: default}
spec:
  networkTopologySpec:
  - topologyLayer: BlockLayer
    labelKey: [example.com/block]
  - {topologyLayer: NodeTopologyLayer, parentTopologyLayer: BlockLayer}
---
apiVersion: v1
kind: Node
metadata:
  name: node-1
  labels: {kubernetes.io/hostname: node-1, example.com/block: a}
status:
  allocatable: {cpu: '128', memory: 1Ti, pods: '110', nvidia.com/gpu: '8', koordinator.sh/rdma: '800'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: Device
metadata: {name: node-1}
spec:
  devices:
  - type: gpu
    minor: 0
    id: GPU-node-1-0
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:10'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 1
    id: GPU-node-1-1
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:10'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 2
    id: GPU-node-1-2
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:20'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 3
    id: GPU-node-1-3
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:20'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 4
    id: GPU-node-1-4
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:30'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 5
    id: GPU-node-1-5
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:30'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 6
    id: GPU-node-1-6
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:40'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 7
    id: GPU-node-1-7
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:40'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: rdma
    minor: 0
    id: '0000:11:00.0'
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:10'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:11:00.1'}
      - {minor: -1, busID: '0000:11:00.2'}
  - type: rdma
    minor: 1
    id: '0000:12:00.0'
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:10'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:12:00.1'}
      - {minor: -1, busID: '0000:12:00.2'}
  - type: rdma
    minor: 2
    id: '0000:21:00.0'
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:20'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:21:00.1'}
      - {minor: -1, busID: '0000:21:00.2'}
  - type: rdma
    minor: 3
    id: '0000:22:00.0'
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:20'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:22:00.1'}
      - {minor: -1, busID: '0000:22:00.2'}
  - type: rdma
    minor: 4
    id: '0000:31:00.0'
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:30'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:31:00.1'}
      - {minor: -1, busID: '0000:31:00.2'}
  - type: rdma
    minor: 5
    id: '0000:32:00.0'
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:30'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:32:00.1'}
      - {minor: -1, busID: '0000:32:00.2'}
  - type: rdma
    minor: 6
    id: '0000:41:00.0'
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:40'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:41:00.1'}
      - {minor: -1, busID: '0000:41:00.2'}
  - type: rdma
    minor: 7
    id: '0000:42:00.0'
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:40'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:42:00.1'}
      - {minor: -1, busID: '0000:42:00.2'}
---
apiVersion: v1
kind: Node
metadata:
  name: node-2
  labels: {kubernetes.io/hostname: node-2, example.com/block: b}
status:
  allocatable: {cpu: '128', memory: 1Ti, pods: '110', nvidia.com/gpu: '8', koordinator.sh/rdma: '800'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: Device
metadata: {name: node-2}
spec:
  devices:
  - type: gpu
    minor: 0
    id: GPU-node-2-0
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:10'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 1
    id: GPU-node-2-1
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:10'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 2
    id: GPU-node-2-2
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:20'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 3
    id: GPU-node-2-3
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:20'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 4
    id: GPU-node-2-4
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:30'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 5
    id: GPU-node-2-5
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:30'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 6
    id: GPU-node-2-6
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:40'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 7
    id: GPU-node-2-7
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:40'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: rdma
    minor: 0
    id: '0000:11:00.0'
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:10'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:11:00.1'}
      - {minor: -1, busID: '0000:11:00.2'}
  - type: rdma
    minor: 1
    id: '0000:12:00.0'
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:10'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:12:00.1'}
      - {minor: -1, busID: '0000:12:00.2'}
  - type: rdma
    minor: 2
    id: '0000:21:00.0'
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:20'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:21:00.1'}
      - {minor: -1, busID: '0000:21:00.2'}
  - type: rdma
    minor: 3
    id: '0000:22:00.0'
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:20'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:22:00.1'}
      - {minor: -1, busID: '0000:22:00.2'}
  - type: rdma
    minor: 4
    id: '0000:31:00.0'
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:30'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:31:00.1'}
      - {minor: -1, busID: '0000:31:00.2'}
  - type: rdma
    minor: 5
    id: '0000:32:00.0'
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:30'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:32:00.1'}
      - {minor: -1, busID: '0000:32:00.2'}
  - type: rdma
    minor: 6
    id: '0000:41:00.0'
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:40'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:41:00.1'}
      - {minor: -1, busID: '0000:41:00.2'}
  - type: rdma
    minor: 7
    id: '0000:42:00.0'
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:40'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:42:00.1'}
      - {minor: -1, busID: '0000:42:00.2'}
---
apiVersion: v1
kind: Node
metadata:
  name: node-3
  labels: {kubernetes.io/hostname: node-3, example.com/block: b}
status:
  allocatable: {cpu: '128', memory: 1Ti, pods: '110', nvidia.com/gpu: '8', koordinator.sh/rdma: '800'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: Device
metadata: {name: node-3}
spec:
  devices:
  - type: gpu
    minor: 0
    id: GPU-node-3-0
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:10'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 1
    id: GPU-node-3-1
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:10'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 2
    id: GPU-node-3-2
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:20'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 3
    id: GPU-node-3-3
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:20'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 4
    id: GPU-node-3-4
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:30'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 5
    id: GPU-node-3-5
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:30'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 6
    id: GPU-node-3-6
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:40'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: gpu
    minor: 7
    id: GPU-node-3-7
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:40'}
    resources: {koordinator.sh/gpu-core: '100', koordinator.sh/gpu-memory: 80Gi, koordinator.sh/gpu-memory-ratio: '100'}
  - type: rdma
    minor: 0
    id: '0000:11:00.0'
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:10'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:11:00.1'}
      - {minor: -1, busID: '0000:11:00.2'}
  - type: rdma
    minor: 1
    id: '0000:12:00.0'
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:10'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:12:00.1'}
      - {minor: -1, busID: '0000:12:00.2'}
  - type: rdma
    minor: 2
    id: '0000:21:00.0'
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:20'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:21:00.1'}
      - {minor: -1, busID: '0000:21:00.2'}
  - type: rdma
    minor: 3
    id: '0000:22:00.0'
    health: true
    topology: {nodeID: 0, pcieID: 'pci0000:20'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:22:00.1'}
      - {minor: -1, busID: '0000:22:00.2'}
  - type: rdma
    minor: 4
    id: '0000:31:00.0'
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:30'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:31:00.1'}
      - {minor: -1, busID: '0000:31:00.2'}
  - type: rdma
    minor: 5
    id: '0000:32:00.0'
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:30'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:32:00.1'}
      - {minor: -1, busID: '0000:32:00.2'}
  - type: rdma
    minor: 6
    id: '0000:41:00.0'
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:40'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:41:00.1'}
      - {minor: -1, busID: '0000:41:00.2'}
  - type: rdma
    minor: 7
    id: '0000:42:00.0'
    health: true
    topology: {nodeID: 1, pcieID: 'pci0000:40'}
    resources: {koordinator.sh/rdma: '100'}
    vfGroups:
    - vfs:
      - {minor: -1, busID: '0000:42:00.1'}
      - {minor: -1, busID: '0000:42:00.2'}
