"""The page and the report. They draw the cluster with the same script."""
