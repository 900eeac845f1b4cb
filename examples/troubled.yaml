# Running pods for fabric.yaml, with something for `topostream audit` to find on each node.
apiVersion: v1
kind: Pod
metadata:
  name: serve
  namespace: ml
  annotations:
    scheduling.koordinator.sh/device-allocated: |
      {"gpu": [{"minor": 0, "resources": {"koordinator.sh/gpu-memory-ratio": "100"}}]}
spec:
  nodeName: node-1
  containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 1}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  namespace: ml
  annotations:
    scheduling.koordinator.sh/device-allocated: |
      {"gpu": [{"minor": 0, "resources": {"koordinator.sh/gpu-memory-ratio": "25"}}]}
spec:
  nodeName: node-1
  containers: [{name: main, image: busybox, resources: {limits: {koordinator.sh/gpu: 25, cpu: 2}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: tune
  namespace: ml
  annotations:
    scheduling.koordinator.sh/device-allocated: |
      {"gpu": [{"minor": 0, "resources": {"koordinator.sh/gpu-memory-ratio": "100"}}],
       "rdma": [{"minor": 7, "resources": {"koordinator.sh/rdma": "100"}}]}
spec:
  nodeName: node-2
  containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 1, koordinator.sh/rdma: 100}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: legacy, namespace: lab}
spec:
  nodeName: node-3
  schedulerName: default-scheduler
  containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 1}}}]
