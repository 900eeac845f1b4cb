"""The outside world. Internal; imports nothing else of ours."""
