# Pods with time limits, which take all but two of the GPUs of fabric.yaml.
apiVersion: v1
kind: Pod
metadata: {name: eval, namespace: ml, creationTimestamp: "2026-01-01T09:00:00Z"}
spec:
  schedulerName: topostream
  activeDeadlineSeconds: 7200
  containers:
    - {name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: v1
kind: Pod
metadata: {name: pretrain, namespace: ml, creationTimestamp: "2026-01-01T09:00:00Z"}
spec:
  schedulerName: topostream
  activeDeadlineSeconds: 10800
  containers:
    - {name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: v1
kind: Pod
metadata: {name: sweep, namespace: ml, creationTimestamp: "2026-01-01T09:00:00Z"}
spec:
  schedulerName: topostream
  activeDeadlineSeconds: 28800
  priority: -10
  containers:
    - {name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 6}}}
