# One GPU from NVIDIA's device plugin.
apiVersion: v1
kind: Pod
metadata: {name: one-gpu}
spec:
  schedulerName: topostream
  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources: {limits: {nvidia.com/gpu: 1}}
