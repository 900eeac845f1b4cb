"""The live roles, wired to Kafka, Faust and Kubernetes. The only part of streams/ that does I/O."""
