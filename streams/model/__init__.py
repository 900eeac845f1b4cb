"""Typed pods, nodes, devices, requests, decisions and the policy."""
