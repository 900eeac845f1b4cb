"""Posts an Event on a Node when a GPU fails there, or when its Device disagrees with it."""

from collections.abc import Callable

from connectors.kubernetes import events
from streams.agents.clock import now_text
from streams.agents.live_policy import LivePolicy
from streams.model import Json
from streams.model.device_plugins import device_plugins
from streams.model.gpu_health import disagreement, failed_gpus
from streams.topology.row import NodeRow


class NodeReporter:
    def __init__(self, policy: LivePolicy, add_event: Callable[[Json], None]) -> None:
        self._policy, self._add_event = policy, add_event
        self._found: dict[str, set[tuple[str, str]]] = {}  # by node: the reason and message of each Event
        self._is_active = False

    def note(self, row: NodeRow) -> None:
        """Each finding is posted once, for as long as it lasts."""
        before, findings = self._found.pop(row.name, set()), self._findings(row)
        if findings:
            self._found[row.name] = findings
        if self._is_active:
            self._post(row.name, findings - before)

    def take_over(self) -> None:
        self._is_active = True
        for node, findings in self._found.items():
            self._post(node, findings)

    def _post(self, node: str, findings: set[tuple[str, str]]) -> None:
        for reason, message in sorted(findings):
            self._add_event(events.about_node(node, reason, message, now_text()))

    def _findings(self, row: NodeRow) -> set[tuple[str, str]]:
        if not (node := row.node):
            return set()
        inventory = device_plugins(self._policy.current.device_plugins).inventory(node)
        failed, mismatch = failed_gpus(node, row.device, inventory), disagreement(node, row.device, inventory)
        found = {"FailedGPU": failed.message if failed else None, "DeviceMismatch": mismatch}
        return {(reason, message) for reason, message in found.items() if message}
