"""What the live roles do with each batch of input, without the I/O. streams/agents runs these steps on the topics."""
