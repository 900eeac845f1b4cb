"""A pipeline whose topics have a size limit."""

import json

from connectors.topics.messages import DEAD_LETTERS, STATE, Incoming
from connectors.topics.sizes import LEAST_RECORD_BYTES, USUAL_LIMITS, Limits
from streams.model import Policy
from streams.steps import topology_fold
from streams.steps.allocator import Allocator
from streams.steps.restoring import TOPICS, Topics
from tests.support.pipeline import DAY, Pipeline

SMALL = Limits.of(LEAST_RECORD_BYTES)


class Limited(Pipeline):
    """Its records pass through the limits, as a writer's do."""

    limits = USUAL_LIMITS

    def limit(self, limits):
        self.limits, spans = limits, {topic: range(self.ends[topic]) for topic in (*TOPICS, *topology_fold.INPUTS)}
        self.fold = topology_fold.TopologyFold(self.table, {each: spans[each] for each in topology_fold.INPUTS}, limits)
        state = {key: Incoming(STATE, 0, key, value) for key, value in self.latest(STATE).items()}
        self.allocator = Allocator(Policy(), Topics(state, spans, {}, DAY, limits), self.now)
        return self

    def send(self, records):
        fitted = [self.limits.fit(record) for record in records]
        assert None not in fitted
        super().send(fitted)

    def causes(self):
        return [json.loads(each.value)["cause"] for each in self.topics[DEAD_LETTERS]]
