"""Gives a manifest the priority and the preemption policy of its class, as the API server's admission does."""

from typing import NamedTuple

from streams.model import Invalid, Json
from streams.model.fields import dig, flag, integer, one_of, shown
from streams.model.pod import PREEMPTION_POLICIES, SYSTEM_CRITICAL


class _Class(NamedTuple):
    value: int
    is_default: bool = False
    preemption_policy: str = ""


_BUILT_IN = {"system-cluster-critical": _Class(SYSTEM_CRITICAL), "system-node-critical": _Class(SYSTEM_CRITICAL + 1000)}


class Priorities:
    def __init__(self) -> None:
        self._classes: dict[str, _Class] = {}
        self._default = _Class(0)

    def note(self, name: str, item: Json | None) -> None:
        if item is None:
            self._classes.pop(name, None)
        else:
            self._classes[name] = _Class(
                integer(item.get("value"), "value"),
                flag(item.get("globalDefault"), "globalDefault"),
                one_of(item.get("preemptionPolicy"), "preemptionPolicy", PREEMPTION_POLICIES),
            )
        self._default = min((each for each in self._classes.values() if each.is_default), default=_Class(0))

    def spec_for(self, pod: Json) -> Json:
        """The fields to set in the pod's spec. Raises Invalid if its class is not known."""
        given, wanted = dig(pod, "spec", "priority"), dig(pod, "spec", "priorityClassName")
        if wanted:
            found = self._classes.get(str(wanted)) or _BUILT_IN.get(str(wanted))
        elif given is None:
            found = self._default
        else:
            found = None
        if not found:
            if given is None:
                raise Invalid(f"the input has no PriorityClass {shown(wanted)}; the pod gets priority 0")
            return {"priority": given}
        spec = {"priority": found.value if given is None else given}
        # A pod that a cluster has admitted keeps the preemption policy that its class had then.
        if found.preemption_policy == "Never" and not dig(pod, "spec", "preemptionPolicy"):
            spec["preemptionPolicy"] = "Never"
        return spec
