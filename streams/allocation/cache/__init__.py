"""What the engine knows about the cluster, and how that is saved. It is kube-scheduler's cache."""
