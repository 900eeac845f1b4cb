"""Gives a manifest the priority and the preemption policy of its class, as the API server's admission does."""

from typing import NamedTuple

from streams.model.fields import Invalid, Json, dig, flag, integer, one_of, shown
from streams.model.pod import PREEMPTION_POLICIES


class _Class(NamedTuple):
    value: int
    is_default: bool = False
    preemption_policy: str = ""


_BUILT_IN = {"system-cluster-critical": _Class(2_000_000_000), "system-node-critical": _Class(2_000_001_000)}


class Priorities:
    def __init__(self) -> None:
        self._classes: dict[str, _Class] = {}

    def note(self, name: str, item: Json | None) -> None:
        if item is None:
            self._classes.pop(name, None)
            return
        self._classes[name] = _Class(
            integer(item.get("value"), "value"),
            flag(item.get("globalDefault"), "globalDefault"),
            one_of(item.get("preemptionPolicy"), "preemptionPolicy", PREEMPTION_POLICIES),
        )

    def spec_for(self, pod: Json) -> Json:
        """The fields to set in the pod's spec. Raises Invalid if its class is not known."""
        if (given := dig(pod, "spec", "priority")) is not None:
            return {"priority": given}
        if not (wanted := dig(pod, "spec", "priorityClassName")):
            found = min((each for each in self._classes.values() if each.is_default), default=_Class(0))
        elif str(wanted) in (classes := _BUILT_IN | self._classes):
            found = classes[str(wanted)]
        else:
            raise Invalid(f"the input has no PriorityClass {shown(wanted)}; the pod gets priority 0")
        return {"priority": found.value} | ({"preemptionPolicy": "Never"} if found.preemption_policy == "Never" else {})
