"""Four nodes, of which a and b are in one zone, c is in another, and d has no zone label."""

from tests.support.jobs import ZONE
from tests.support.objects import changed, node
from tests.support.scenario import outcome

NODES = [*(node(name, labels={ZONE: zone}) for name, zone in zip("abc", "112", strict=True)), node("d")]


def allowed(item, *others):
    """The nodes that would take it. A pin is no node selector, which would change how spread is counted."""

    def blocked_but(name):
        return [
            each if each["metadata"]["name"] == name else changed(each, "status.allocatable.pods", "0")
            for each in NODES
        ]

    return "".join(name for name in "abcd" if outcome(item, *blocked_but(name), *others) == f"-> {name}")
