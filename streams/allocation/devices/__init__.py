"""Chooses the exact GPUs, NICs and VFs for a pod on one node. allocator.py is the way in."""
