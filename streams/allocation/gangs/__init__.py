"""Gangs: who is in each, how it is placed as a whole, and how it is repaired when it loses a member."""
