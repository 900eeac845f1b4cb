"""Room that is held for a pod which is not on it yet. hold.py lists the purposes."""
