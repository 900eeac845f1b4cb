"""What keeps the room and the quota of a nominated pod until it starts."""

from collections import Counter
from collections.abc import Sequence

from streams.allocation.cache.node_info import NodeInfo
from streams.allocation.cache.state import State
from streams.allocation.holds.hold import Hold, Purpose, held_for
from streams.allocation.teams.team import Team, Tenure


def holds_behind_it(own: Sequence[Hold], state: State) -> list[str]:
    """The keys of the holds on a nominee's nodes that it need not respect once its blockers have gone.

    A later nomination counts on top of its own victims. A reclaimer cannot wait for those and look again, since
    its team may be above its guarantee by then.
    """
    nodes = {hold.grant.node for hold in own}
    others = state.holds.with_purpose(Purpose.PREEMPTION) if own[0].is_reclaimed else []
    later = (hold.key for hold in others if hold.grant.node in nodes and hold.since >= own[0].since and hold not in own)
    return [*state.starving_on(nodes), *later]


def nominated_beside(own: Sequence[Hold], state: State) -> list[Hold]:
    """The other nominations on these holds' nodes. Call it in `without_its_holds`."""
    nodes = (state.ledger.nodes.get(name) for name in {hold.grant.node for hold in own})
    return [hold for node in nodes if node for hold in nominations_on(node, state)]


def nominations_on(node: NodeInfo, state: State) -> list[Hold]:
    uids = (held_for(each) for each in node.residents.values() if each.held)
    return [hold for uid in uids if (hold := state.holds.find(uid, Purpose.PREEMPTION)) and hold.key in node.residents]


def waits_elsewhere(hold: Hold, state: State) -> bool:
    """Whether it has a blocker on another node, such as one that only frees quota."""
    blockers = filter(None, map(state.ledger.residents.get, hold.blockers))
    return any(each.node != hold.grant.node for each in blockers)


def owed_to_nominees(state: State, asker: str, team: Team, resource: str) -> int:
    """How much more they need than their own blockers will free.

    Other pods that are leaving do not make up for that. They may leave later, and a nominee does not wait for them.
    `asker` is a UID. If its own blockers have gone it owes nothing, since the others were nominated beside it.
    """
    if (own := state.holds.find(asker, Purpose.PREEMPTION)) and state.ledger.residents.keys().isdisjoint(own.blockers):
        return 0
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
