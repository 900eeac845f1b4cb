"""The quota that nominated pods still need."""

from collections import Counter

from streams.allocation.cache.state import State
from streams.allocation.holds.hold import Purpose
from streams.allocation.teams.team import Team, Tenure


def owed_to_nominees(state: State, team: Team, resource: str) -> int:
    """How much more they need than their own blockers will free.

    Other pods that are leaving do not make up for that. They may leave later, and a nominee does not wait for them.
    """
    charges, lacking, seen = state.teams.charges, Counter[str](), set[str]()

    def amount_of(uid: str, tenure: Tenure) -> int:
        charge = charges.get(uid)
        return charge.amounts.get(resource, 0) if charge and charge.tenure is tenure and uid in team.residents else 0

    for hold in sorted(state.holds.with_purpose(Purpose.PREEMPTION), key=lambda hold: (hold.since, hold.pod.uid)):
        if hold.key in team.residents:
            owner = hold.pod.gang.name if hold.pod.gang else hold.pod.uid
            freed = sum(amount_of(uid, Tenure.LEAVING) for uid in hold.blockers if uid not in seen)
            lacking[owner] += amount_of(hold.key, Tenure.PROMISED) - freed
            seen.update(hold.blockers)
    return (+lacking).total()
