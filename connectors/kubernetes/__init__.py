"""The Kubernetes API and its objects."""
