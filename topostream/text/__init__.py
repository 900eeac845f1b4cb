"""Results for a person to read. The terminal and the report show the same sections."""
