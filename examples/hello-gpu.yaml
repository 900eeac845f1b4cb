# Two GPUs and two whole RDMA NICs, allocated together.
apiVersion: v1
kind: Pod
metadata:
  name: hello-gpu
  annotations:
    scheduling.koordinator.sh/device-joint-allocate: '{"deviceTypes":["gpu","rdma"]}'
spec:
  schedulerName: topostream
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        limits:
          cpu: "16"
          memory: 32Gi
          nvidia.com/gpu: "2"
          koordinator.sh/rdma: "200"
