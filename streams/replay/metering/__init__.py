"""Adds up what each team uses, how long its pods wait, and what it loses to evictions, as a run goes on."""
