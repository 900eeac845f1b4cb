"""`topostream doctor`. Only `reading` and `visit` do I/O; the other modules judge what those have read."""
