"""The journal: what a live run applied, in order. The live agent and replay both play it."""
