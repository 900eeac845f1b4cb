"""Replays a log on other nodes than it had: with copies of some, and without others."""
