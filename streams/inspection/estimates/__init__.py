"""When waiting pods will start. Copies of the engine are run forward, so no rule of scheduling is repeated here."""
