"""The cluster's controllers and disruption budgets, and the pods of each workload."""

from collections.abc import Collection

from streams.model.pod import Pod
from streams.model.workloads import Controller, DisruptionBudget, WorkloadObject


class Catalog:
    def __init__(self) -> None:
        self.objects: dict[str, WorkloadObject] = {}  # by UID
        self._controllers: dict[str, set[str]] = {}  # UIDs, by workload
        self._budgets: dict[str, set[str]] = {}  # by namespace
        self._pods: dict[str, set[str]] = {}  # by workload

    def add(self, item: WorkloadObject) -> None:
        self.discard(item.uid)
        self.objects[item.uid] = item
        index, key = self._place_of(item)
        index.setdefault(key, set()).add(item.uid)

    def discard(self, uid: str) -> None:
        if item := self.objects.pop(uid, None):
            _unlist(*self._place_of(item), uid)

    def add_pod(self, pod: Pod) -> None:
        self._pods.setdefault(pod.workload, set()).add(pod.uid)

    def remove_pod(self, pod: Pod) -> None:
        _unlist(self._pods, pod.workload, pod.uid)

    def pods_of(self, workload: str) -> Collection[str]:
        """Their UIDs, in no order."""
        return self._pods.get(workload, ())

    def controller_of(self, workload: str) -> Controller | None:
        found = (self.objects[uid] for uid in sorted(self._controllers.get(workload, ())))
        return next((each for each in found if isinstance(each, Controller)), None)

    def budgets_in(self, namespace: str) -> list[DisruptionBudget]:
        found = (self.objects[uid] for uid in sorted(self._budgets.get(namespace, ())))
        return [each for each in found if isinstance(each, DisruptionBudget)]

    def _place_of(self, item: WorkloadObject) -> tuple[dict[str, set[str]], str]:
        return (self._controllers, item.workload) if isinstance(item, Controller) else (self._budgets, item.namespace)


def _unlist(index: dict[str, set[str]], key: str, uid: str) -> None:
    index[key].remove(uid)
    if not index[key]:
        del index[key]
