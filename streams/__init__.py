"""The scheduler. Internal: the public API is the `topostream` package."""
