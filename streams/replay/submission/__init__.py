"""Makes the pods of a manifest as its controllers would, and submits them to a copy of the engine."""
