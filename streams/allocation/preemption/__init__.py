"""Preemption, and the search for the pods that must end before others can start. Starvation holds use that too."""
