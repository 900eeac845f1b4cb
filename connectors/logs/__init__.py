"""Event logs, dumps and manifests."""
