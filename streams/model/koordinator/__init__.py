"""Reads and writes Koordinator's objects, resource names and annotations."""
