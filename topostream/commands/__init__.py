"""The commands. They import the clients of Kafka, Kubernetes and HTTP only when they need them."""
