"""Kafka, SQLite, Kubernetes and files. This package is internal, and imports none of our others."""
