"""A stand-in cluster that drives the engine from a log."""
