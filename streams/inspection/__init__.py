"""Questions put to an engine: why a pod waits, what is wrong, and how things were. Nothing here changes its state."""
