"""What rules out a node that has room: other pods, and volumes."""
