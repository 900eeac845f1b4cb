apiVersion: v2
name: topostream
description: A GPU and RDMA scheduler for Kubernetes
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0" # for FlowSchema v1
