"""Tells which object a manifest or event means, for every kind but pods, Nodes and Devices."""

from streams.model import Invalid, Json
from streams.model.objects import workload_of
from streams.model.pod import metadata_text


class Identities:
    def __init__(self) -> None:
        self._uids: dict[str, str] = {}  # by kind and name
        self._names: dict[str, str] = {}  # by UID

    def is_known(self, item: Json) -> bool:
        return workload_of(item) in self._uids

    def resolve(self, item: Json, deleted: bool) -> tuple[str, str | None]:
        """The object's UID, and the UID of any object that it replaces. With no UID, the name identifies it."""
        name = workload_of(item)
        earlier = self._uids.get(name)
        uid = metadata_text(item, "uid") or earlier or name
        if deleted:
            if self._uids.get(known := self._names.pop(uid, "")) == uid:
                del self._uids[known]
            return uid, None
        if (owner := self._names.setdefault(uid, name)) != name:
            raise Invalid(f"its UID is that of the {owner}; remove the uid from a copied object")
        self._uids[name] = uid
        if earlier != name or uid == name:
            return uid, None
        del self._names[name]
        return uid, name
