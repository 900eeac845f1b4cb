"""The topics in one SQLite file, for a scheduler that runs as one process."""
