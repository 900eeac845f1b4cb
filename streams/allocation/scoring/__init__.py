"""Packing: which of the nodes that fit a pod is the best use of room. registry.py lists the packing policies.

Nodes are ranked by alignment, then by the scores of the rules in filters/, then by packing, and last by name.
"""
