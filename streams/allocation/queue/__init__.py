"""The pods that wait: their order, and which of them are worth trying again after each event."""
