"""The agents' pure steps, joined by lists in place of topics. Kafka's own behaviour is tested in tests/live."""

import json
from collections import defaultdict

from connectors.kubernetes.kinds import trimmed
from connectors.topics.messages import (
    DECISIONS,
    JOURNAL,
    OUTCOMES,
    PROPOSALS,
    STATE,
    TOPIC_OF_KIND,
    TOPOLOGY,
    Incoming,
    mark_record,
    topic_kind,
)
from connectors.topics.mirror import topic_records
from streams.descheduler.rounds import run_round
from streams.model.decision import Decision
from streams.model.instants import SECOND
from streams.model.policy import Policy
from streams.steps import topology_fold
from streams.steps.allocator import Allocator
from streams.steps.restoring import TOPICS, Topics, topics_to_check
from streams.steps.router import Router
from streams.steps.state_mirror import StateMirror
from tests.support.objects import ALLOCATED, changed
from tests.support.scenario import transcript

DAY = 86_400 * SECOND
TIME = "2026-01-01T00:00:00Z"


class Pipeline:
    def __init__(self, synced=True, **policy):
        self.topics = defaultdict(list)
        self.ends = defaultdict(int)
        self.view = {}
        self.now = 20_000 * DAY
        self.restart(**policy)
        if synced:
            self.mark(*TOPIC_OF_KIND)

    def restart(self, **policy):
        def spans(topics):
            return {topic: range(self.ends[topic]) for topic in topics}

        self.table = self.latest(TOPOLOGY)
        self.fold = topology_fold.TopologyFold(self.table, spans(topology_fold.INPUTS))
        state = {key: Incoming(STATE, 0, key, value) for key, value in self.latest(STATE).items()}
        firsts = {topic: held[0].timestamp for topic, held in self.topics.items() if held}
        latest = {(topic, each.key): each for topic in topics_to_check(state) for each in self.topics[topic]}
        found = Topics(state, spans(TOPICS), firsts, DAY, maybe_skipped=list(latest.values()))
        self.allocator = Allocator(Policy(**policy), found, self.now)
        self.mirror = StateMirror(Policy(**policy), self.view, range(self.ends[STATE]), self.now, DAY)

    def send(self, records):
        for topic, key, value in records:
            self.topics[topic].append(Incoming(topic, self.ends[topic], key, value, self.now / SECOND))
            self.ends[topic] += 1

    def mark(self, *kinds, term="one", synced=True):
        self.send(mark_record(kind, term, synced, TIME) for kind in kinds)

    def publish(self, event_type, *items):
        for item in items:
            identified = changed(item, "metadata.uid", item["metadata"].get("uid", item["metadata"]["name"]))
            self.send(topic_records(topic_kind(item), [(event_type, trimmed(identified))], TIME))

    def run(self, seconds=1, most=None):
        """Lets both agents read what is new, or `most` records of each topic; gives the decisions."""

        def unread(offsets):
            return [
                each
                for topic, start in offsets.items()
                for each in [m for m in self.topics[topic] if m.offset >= start][:most]
            ]

        self.now += seconds * SECOND
        for stage in self.fold.step(unread(self.fold.offsets), TIME):
            self.send(stage)
        self.table.clear()
        self.table.update(self.latest(TOPOLOGY))
        transaction = self.allocator.begin(unread(self.allocator.checkpoint.offsets), self.now)
        self.allocator.finish(transaction)
        self.send(transaction.records)
        return [transcript(decision) for decision in transaction.decisions]

    def draft(self):
        """Lets the descheduler agent read what is new and run a round; gives its proposal."""
        mirror = self.mirror
        mirror.take([each for each in self.topics[STATE] if each.offset >= mirror.offset])
        for stage in mirror.take_changes(self.now):
            self.view.update(stage)
        for key in [key for key, row in self.view.items() if row is None]:
            del self.view[key]
        mirror.load(mirror.take_unloaded())
        proposal = run_round(mirror.engine, self.now).proposal(mirror.engine)
        return proposal and proposal.to_dict()

    def propose(self, proposal=None):
        if proposal := proposal or self.draft():
            self.send([(PROPOSALS, None, json.dumps(proposal).encode())])
        return self.run()

    def latest(self, topic):
        return {key: value for key, value in {each.key: each.value for each in self.topics[topic]}.items() if value}

    def compact(self, topic):
        """As after the tombstones' retention."""
        last = {each.key: each for each in self.topics[topic]}
        self.topics[topic] = [each for each in self.topics[topic] if last[each.key] is each and each.value]

    def delete(self, topic):
        self.topics[topic], self.ends[topic] = [], 0

    def decisions(self):
        return [Decision.from_json(each.value) for each in self.topics[DECISIONS]]

    def journal(self):
        return [each.value + b"\n" for each in self.topics[JOURNAL]]


def fail_bind(pipeline, name):
    decision = next(each for each in pipeline.decisions() if each.type == "reserve" and each.pod == f"default/{name}")
    outcome = {"type": "bind-failed", "uid": decision.uid, "decision": decision.id}
    pipeline.send([(OUTCOMES, decision.uid, json.dumps(outcome).encode())])
    return pipeline.run()


def refuse(pipeline, name, plan=None):
    decision = next(each for each in pipeline.decisions() if each.type == "evict" and each.uid == f"uid-{name}")
    outcome = {"type": "evict-failed", "uid": decision.uid, "decision": decision.id, "plan": plan or decision.plan}
    pipeline.send([(OUTCOMES, decision.uid, json.dumps(outcome).encode())])
    return pipeline.run()


class Partitions:
    """A router before one pipeline for each partition."""

    def __init__(self, *items, count=2, **policy):
        self.pipelines = [Pipeline(synced=False, **{"pool_label": "pool"} | policy) for _ in range(count)]
        self.objects, self._terms = {}, 0
        self.relist(*items)

    def relist(self, *items, label="pool"):
        """As a new leader, which was not told of these changes."""
        self.objects |= {item["metadata"]["uid"]: item for item in map(self._as_watched, items)}
        self._terms += 1
        self.router = Router(Policy(pool_label=label), range(len(self.pipelines)), f"term{self._terms}")
        for kind in sorted(TOPIC_OF_KIND, key=lambda kind: kind != "Node"):
            topic, listed = TOPIC_OF_KIND[kind], [each for each in self.objects.values() if topic_kind(each) == kind]
            tables = {
                number: {key: Incoming(topic, 0, key, value) for key, value in each.latest(topic).items()}
                for number, each in enumerate(self.pipelines)
            }
            self._send(self.router.relisted(kind, listed, tables, TIME))

    def change(self, event_type, item):
        self.watch(event_type, item)
        return self.run()

    def watch(self, event_type, item):
        item = self._as_watched(item)
        self.objects[item["metadata"]["uid"]] = item
        if event_type == "DELETED":
            del self.objects[item["metadata"]["uid"]]
        self._send(self.router.changed([(event_type, item)], TIME))

    def bind(self, item):
        grant = next(each for each in self.decisions() if each.uid == item["metadata"]["uid"] and each.node)
        held = changed(item, "metadata.annotations", {ALLOCATED: json.dumps(grant.devices)})
        self.change("MODIFIED", changed(held, "spec.nodeName", grant.node))

    def run(self, **options):
        return [line for each in self.pipelines for line in each.run(**options)]

    def names_on(self, topic):
        events = ([json.loads(value) for value in each.latest(topic).values()] for each in self.pipelines)
        return [sorted(each["object"]["metadata"]["name"] for each in found if "object" in each) for found in events]

    def decisions(self):
        return [decision for each in self.pipelines for decision in each.decisions()]

    def journal(self):
        """As `topostream record` writes it."""
        entries = (
            json.loads(each.value) | {"partition": number}
            for number, pipeline in enumerate(self.pipelines)
            for each in pipeline.topics[JOURNAL]
        )
        return "".join(json.dumps(each) + "\n" for each in sorted(entries, key=lambda each: each["time"]))

    def _as_watched(self, item):
        metadata = item["metadata"]
        return trimmed(changed(item, "metadata.uid", metadata.get("uid", f"{item['kind']}-{metadata['name']}")))

    def _send(self, routed):
        for number, records in routed.items():
            self.pipelines[number].send(records)
