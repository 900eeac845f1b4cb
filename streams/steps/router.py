"""One step of the connectors, with no I/O: the cluster's changes in, each partition's records out."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

import orjson

from connectors.kubernetes.changes import Change, Known, Listed
from connectors.topics.messages import POOLED_KINDS, TOPIC_OF_KIND, Incoming, Outgoing, is_mark, mark_record, topic_kind
from connectors.topics.mirror import objects_in, topic_records
from streams.model import Json, Policy
from streams.model.fields import dig, frozen
from streams.model.objects import stub
from streams.model.pod import bound_node, metadata_text, scheduler_of
from streams.model.pools import DEFAULT_POOL, pool_in

Routed = dict[int, list[Outgoing]]  # by partition, in order


class Router:
    """Routes a node, its Device, slices and pods to the partition of its pool. Nodes must be listed first."""

    def __init__(self, policy: Policy, partitions: range, term: str) -> None:
        self._label = policy.pool_label if len(partitions) > 1 else None
        self._scheduler_names, self._partitions, self._term = policy.scheduler_names, partitions, term
        self._known = {(kind, each): Known() for kind in TOPIC_OF_KIND for each in partitions}
        self._synced: set[str] = set()  # the kinds that have been listed
        self._moves: Counter[int] = Counter()  # how many nodes have moved, by partition
        self._partition_of = {DEFAULT_POOL: 0}
        self._pool_of: dict[str, str] = {}  # by node
        self._followers: dict[str, dict[str, bytes]] = defaultdict(dict)  # a node's Device, slices and pods
        self._followed: dict[str, str] = {}  # the node that each follows, by UID
        self._out: Routed = defaultdict(list)
        self._time = ""

    def opening(self, kinds: Collection[str], time: str) -> Routed:
        self._time = time
        self._mark(self._partitions, kinds, synced=False)
        return self._taken()

    def relisted(self, kind: str, items: list[Json], tables: Mapping[int, Mapping[str, Incoming]], time: str) -> Routed:
        """Handles a fresh list. `tables` hold the kind's topic, which shows what earlier leaders published too."""
        self._time, published, listed = time, {}, {metadata_text(item, "uid"): item for item in items}
        for partition, table in tables.items():
            known = self._known[kind, partition] = Known()
            for _, item in known.note(objects_in(table, kind, listed)):
                published[metadata_text(item, "uid")] = item
                if pool := self._pool_named_by(item):
                    self._partition_of.setdefault(pool, partition)
            # A bad record may hide an object's last event, and then its deletion or move would be missed.
            for uid in (key for key in table if kind in POOLED_KINDS and key and key not in known and not is_mark(key)):
                if uid in listed:
                    known.note([("ADDED", stub(kind, "", uid=uid))])
                else:
                    self._out[partition].append(Outgoing(TOPIC_OF_KIND[kind], uid, None))
        if kind == "Node" and kind not in self._synced:
            self._even_out({self._pool_named_by(item) or DEFAULT_POOL for item in items})
        gone = Known()
        gone.note(("ADDED", item) for uid, item in published.items() if uid not in listed)
        self._route(gone.as_events(Listed(items)))
        self._synced.add(kind)
        self._mark(self._partitions, [kind], synced=True)
        return self._taken()

    def changed(self, changes: list[Change], time: str) -> Routed:
        self._time = time
        self._route(changes)
        return self._taken()

    def digest(self, topic: str, partition: int, uid: str) -> int | None:
        """That of the object which we would have there. None if we would have none."""
        found = (self._known[kind, partition].digest(uid) for kind, its in TOPIC_OF_KIND.items() if its == topic)
        return next((each for each in found if each is not None), None)

    def _route(self, changes: Iterable[Change]) -> None:
        unsynced: set[int] = set()
        for event_type, item in changes:
            if not self._label or item["kind"] != "Node":
                self._follow(event_type, item)
                self._publish(event_type, item)
                continue
            name = metadata_text(item, "name")
            if event_type == "DELETED":  # Pods that are left on it stay in their partition.
                self._pool_of.pop(name, None)
                self._publish(event_type, item)
                continue
            self._pool_of[name] = self._pool_named_by(item) or DEFAULT_POOL
            target, before = self._place(self._pool_of[name]), self._homes(item)
            followers = [] if before == {target} else list(map(orjson.loads, self._followers.get(name, {}).values()))
            if before - {target} or followers:
                # Nothing is decided in either pool until the node has arrived with all that is on it.
                newly = (before | {target}) - unsynced
                self._moves.update(newly)
                self._mark(sorted(newly), POOLED_KINDS, synced=False)
                unsynced |= newly
            for each in (item, *followers):
                self._publish("MODIFIED", each)
        self._mark(sorted(unsynced), [kind for kind in POOLED_KINDS if kind in self._synced], synced=True)

    def _follow(self, event_type: str, item: Json) -> None:
        if not self._label or topic_kind(item) not in POOLED_KINDS:
            return
        if node := self._followed.pop(uid := metadata_text(item, "uid"), None):
            del self._followers[node][uid]
            if not self._followers[node]:
                del self._followers[node]
        if event_type != "DELETED" and (node := _node_of(item)):
            self._followed[uid], self._followers[node][uid] = node, frozen(item)

    def _publish(self, event_type: str, item: Json) -> None:
        kind, homes = topic_kind(item), self._homes(item)
        targets = homes if event_type == "DELETED" else self._targets(item, homes)
        for partition in homes | targets:
            known, stays = self._known[kind, partition], partition in targets
            changes = known.note([(event_type if stays else "DELETED", item)])
            # A tombstone with no DELETED event, since the object lives on in another partition.
            left = [Outgoing(TOPIC_OF_KIND[kind], metadata_text(item, "uid"), None)]
            self._out[partition] += topic_records(kind, changes, self._time) if stays else left

    def _homes(self, item: Json) -> set[int]:
        kind, uid = topic_kind(item), metadata_text(item, "uid")
        return {each for each in self._partitions if uid in self._known[kind, each]}

    def _targets(self, item: Json, homes: set[int]) -> set[int]:
        if topic_kind(item) not in POOLED_KINDS:
            return set(self._partitions)
        if not self._label:
            return {0} | (homes if self._is_ours(item) and bound_node(item) else set())
        if not (node := _node_of(item)):
            return {self._place(self._pool_named_by(item) or DEFAULT_POOL)}
        beside_its_node = {self._place(self._pool_of[node])} if node in self._pool_of else homes or {0}
        if not self._is_ours(item):
            return beside_its_node
        # It also goes to the partition that must unreserve it, and to its own pool's, which counts it in its gang.
        return beside_its_node | homes | {self._place(self._pool_in(dig(item, "spec", "nodeSelector")) or DEFAULT_POOL)}

    def _even_out(self, pools: set[str]) -> None:
        """Spreads pools over the partitions. This is only safe before pods are listed, since pods follow their pool."""
        counts = Counter(self._partition_of.get(each) for each in pools)
        for pool in sorted(pools & self._partition_of.keys() - {DEFAULT_POOL}):
            home, emptiest = self._partition_of[pool], min(self._partitions, key=counts.__getitem__)
            if counts[home] > counts[emptiest] + 1:
                self._partition_of[pool] = emptiest
                counts.update({home: -1, emptiest: 1})

    def _place(self, pool: str) -> int:
        """A new pool gets the partition with the fewest pools that have nodes."""
        if pool not in self._partition_of:
            with_nodes = Counter(self._partition_of.get(each) for each in set(self._pool_of.values()))
            in_all = Counter(self._partition_of.values())
            self._partition_of[pool] = min(self._partitions, key=lambda each: (with_nodes[each], in_all[each]))
        return self._partition_of[pool]

    def _pool_named_by(self, item: Json) -> str | None:
        """The pool of a node, or the pool that a pending pod of ours asks for."""
        if item["kind"] == "Node":
            labels = dig(item, "metadata", "labels")
        else:
            labels = dig(item, "spec", "nodeSelector") if self._is_ours(item) and not bound_node(item) else None
        return self._pool_in(labels)

    def _pool_in(self, labels: object) -> str | None:
        pool = pool_in(labels, self._label) if isinstance(labels, dict) else None
        return pool if isinstance(pool, str) else None

    def _is_ours(self, item: Json) -> bool:
        return item["kind"] == "Pod" and scheduler_of(item) in self._scheduler_names

    def _mark(self, partitions: Iterable[int], kinds: Iterable[str], synced: bool) -> None:
        for partition in partitions:
            for kind in kinds:
                moves = self._moves[partition] if kind in POOLED_KINDS else 0
                term = f"{self._term}.{moves}" if moves else self._term
                self._out[partition].append(mark_record(kind, term, synced, self._time))

    def _taken(self) -> Routed:
        out, self._out = self._out, defaultdict(list)
        return {partition: records for partition, records in out.items() if records}


def _node_of(item: Json) -> str:
    return metadata_text(item, "name") if item["kind"] in ("Node", "Device") else bound_node(item)
