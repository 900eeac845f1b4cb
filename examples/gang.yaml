# Two pods that start together, in one block of the network.
apiVersion: scheduling.sigs.k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: train
  annotations:
    gang.scheduling.koordinator.sh/network-topology-spec: '{"gatherStrategy":[{"layer":"BlockLayer","strategy":"MustGather"}]}'
spec:
  minMember: 2
---
apiVersion: v1
kind: Pod
metadata:
  name: train-0
  labels:
    pod-group.scheduling.sigs.k8s.io: train
  annotations:
    scheduling.koordinator.sh/device-joint-allocate: '{"deviceTypes":["gpu","rdma"],"requiredScope":"SamePCIe"}'
spec:
  schedulerName: topostream
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        limits: {nvidia.com/gpu: 8, koordinator.sh/rdma: 800}
---
apiVersion: v1
kind: Pod
metadata:
  name: train-1
  labels:
    pod-group.scheduling.sigs.k8s.io: train
  annotations:
    scheduling.koordinator.sh/device-joint-allocate: '{"deviceTypes":["gpu","rdma"],"requiredScope":"SamePCIe"}'
spec:
  schedulerName: topostream
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        limits: {nvidia.com/gpu: 8, koordinator.sh/rdma: 800}
