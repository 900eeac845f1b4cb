"""Seats pods one after another on the real ledger, so that each counts against the next."""

from collections.abc import Callable, Iterable, Sequence

from streams.allocation.capacity import Integers, Mask
from streams.allocation.fitter import Fitter
from streams.allocation.gangs.anchor import count_on_nodes, placed_members
from streams.allocation.gangs.network import Gathering, ranked
from streams.allocation.grant import Grant, resident_of
from streams.allocation.limits import both
from streams.allocation.party import Party, Seat
from streams.allocation.trial import Trial
from streams.model.pod import Pod


def size_of(pod: Pod) -> tuple[int, int, int]:
    totals = dict(pod.shape.demand.totals)
    return resident_of(pod, Grant("")).gpu_percent(), totals.get("cpu", 0), totals.get("memory", 0)


def largest_first(pods: Iterable[Pod]) -> list[Pod]:
    listed = list(pods)
    sizes = {shape: size_of(pod) for shape, pod in {pod.shape: pod for pod in listed}.items()}
    return sorted(listed, key=lambda pod: sizes[pod.shape], reverse=True)


class Shares:
    """Steers a team's members so that each domain gets whole multiples."""

    def __init__(
        self, gathering: Gathering, party: Party, team: Sequence[Pod], seats: Integers, fitter: Fitter
    ) -> None:
        counted = ranked([*placed_members(party.placed), *team])
        self._gathering, self._slots = gathering, fitter.table.slots
        self._counted = {pod.uid for pod in counted}
        self._members = count_on_nodes(counted, fitter.state, fitter.table)
        self._seats = seats.copy()

    def nodes_for(self, pod: Pod) -> Mask | None:
        return self._gathering.next_nodes(self._members, self._seats) if pod.uid in self._counted else None

    def note(self, pod: Pod, node: str) -> None:
        if pod.uid in self._counted:
            self._members[self._slots[node]] += 1
            self._seats[self._slots[node]] = max(0, self._seats[self._slots[node]] - 1)

    def are_whole(self) -> bool:
        return self._gathering.has_whole_multiples(self._members)


def seat_in_turn(
    pods: Iterable[Pod],
    find: Callable[[Pod, Mask | None], Grant | None],
    trial: Trial,
    region: Mask | None = None,
    shares: Shares | None = None,
) -> list[Seat]:
    """Stops at the first pod for which there is no grant."""
    seats = []
    for pod in pods:
        if not (grant := find(pod, both(region, shares.nodes_for(pod)) if shares else region)):
            break
        trial.add(resident_of(pod, grant))
        seats.append(Seat(pod, grant))
        if shares:
            shares.note(pod, grant.node)
    return seats


def seat_again(seats: Sequence[Seat], fitter: Fitter) -> list[Seat] | None:
    """The same pods on the same nodes as the ledger is now, if all of them fit."""
    nodes = {pod.uid: grant.node for pod, grant in seats}
    with Trial(fitter.state.ledger) as trial:
        found = seat_in_turn((pod for pod, _ in seats), lambda pod, _: fitter.place_on(pod, nodes[pod.uid]), trial)
    return found if len(found) == len(seats) else None
