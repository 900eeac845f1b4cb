"""The live roles, wired to the topics and Kubernetes. The only part of streams/ that does I/O."""
