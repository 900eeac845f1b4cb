"""The exact choice of devices on one node."""
