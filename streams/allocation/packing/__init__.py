"""Which of the nodes that fit a pod is the best use of room."""
