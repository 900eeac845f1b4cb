"""Teams that share a pool: their quotas, what they use, and who goes first. docs/teams.md gives the rules.

accounts.py is the way in. The limits are enforced in filters/team_limits.py, the order in queue/fair_queue.py, and the
guarantees in preemption/reclaim.py.
"""
