"""Finds the pods that must end before others can start, for preemption and against starvation."""
