# A full node and two waiting pods. Each pod says how long it runs at most.
apiVersion: v1
kind: Node
metadata: {name: node-1}
status:
  allocatable: {cpu: "128", memory: 1Ti, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Pod
metadata: {name: pretrain, namespace: ml, creationTimestamp: "2026-01-01T08:00:00Z"}
spec:
  schedulerName: topostream
  nodeName: node-1
  activeDeadlineSeconds: 21600
  containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 6}}}]
status: {phase: Running, startTime: "2026-01-01T08:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata: {name: evaluate, namespace: ml, creationTimestamp: "2026-01-01T11:00:00Z"}
spec:
  schedulerName: topostream
  nodeName: node-1
  activeDeadlineSeconds: 7200
  containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 2}}}]
status: {phase: Running, startTime: "2026-01-01T11:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata: {name: train, namespace: ml, creationTimestamp: "2026-01-01T11:30:00Z"}
spec:
  schedulerName: topostream
  activeDeadlineSeconds: 7200
  containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: tune, namespace: ml, creationTimestamp: "2026-01-01T12:00:00Z"}
spec:
  schedulerName: topostream
  activeDeadlineSeconds: 14400
  containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 4}}}]
