"""Which running pods are on what their teams have borrowed, and what keeps them from being reclaimed."""

from streams.allocation import State
from streams.model import Pod, Policy
from streams.model.ecosystem.quotas import is_of_the_system
from streams.model.koordinator import names
from streams.model.pod import SYSTEM_CRITICAL
from streams.model.quota_resources import GPUS, MODEL_PREFIX


def reclaim_setting(policy: Policy) -> str:
    """What the policy must be given before any pod reclaims; "" if nothing."""
    lacks = {"preemption: true": not policy.preemption, "teams.reclaim: guarantee": policy.teams.reclaim == "never"}
    return " and ".join(setting for setting, is_lacking in lacks.items() if is_lacking)


def is_borrowing(state: State, uid: str) -> bool:
    """Whether the team of this placed pod is above its guarantee, in a resource by which the pod is judged."""
    state.teams.refresh()
    if not (charge := state.teams.charges.get(uid)):
        return False
    team, amounts = charge.team, charge.amounts
    if GPUS in amounts:
        judged = [each for each in amounts if each.startswith(MODEL_PREFIX) and each in team.guarantee] or [GPUS]
    else:
        judged = [each for each in amounts if each in state.teams.tree.guaranteed]
    total = team.used if state.is_leaving(state.pods[uid].pod) else team.staying
    return any(total[each] > team.guarantee.get(each, 0) for each in judged)


def protection_of(state: State, pod: Pod) -> str | None:
    """Why no reclaim evicts this placed pod, however old it is. It knows the usual reasons, and not all."""
    quotas = [level.quota for level in state.teams.charges[pod.uid].team.path if level.quota]
    protection = pod.lifecycle.protection
    reasons = {
        "it is non-preemptible": any(pod.labels.get(key) == value for key, value in names.NOT_PREEMPTIBLE),
        f"it is protected by {protection and protection.key}": protection and protection.forbids_preemption,
        "it is system-critical": pod.priority >= SYSTEM_CRITICAL or is_of_the_system(pod.quota),
        "it is a static pod or a DaemonSet's": pod.lifecycle.static or pod.lifecycle.controller_kind == "DaemonSet",
        "its gang is not preemptible": pod.gang and not state.gangs[pod.gang.name].settings.preemptible,
        "its queue is not reclaimable": not all(quota.reclaimable for quota in quotas),
        "its quota cannot be read": state.teams.charges[pod.uid].team.unreadable,
        "its eviction has just been refused": pod.uid in state.protected_until,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)
