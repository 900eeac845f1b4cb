"""Drives the engine from a log, standing in for the API server and the controllers."""
