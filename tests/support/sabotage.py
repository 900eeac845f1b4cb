"""Takes one safeguard out of topostream, to show that the checks would notice.

usage: python -m tests.support.sabotage fence|checkpoint|resync ARGUMENT...     (then as `topostream`)
"""

import sys
from unittest.mock import patch

from connectors.kubernetes.changes import Known
from streams.binding.view import View
from streams.steps.allocator import Allocator
from topostream.cli import main


def _without_fence():
    """The binder believes every grant."""
    return patch.object(View, "_conflict", lambda *_: None)


def _without_checkpoint():
    """A new owner of the allocation role goes on from the end of its input."""
    start = Allocator.__init__

    def start_at_the_end(self, policy, topics, now):
        start(self, policy, topics, now)
        if self.checkpoint.caught_up_at:
            self.checkpoint.offsets = {topic: topics.spans[topic].stop for topic in self.checkpoint.offsets}

    return patch.object(Allocator, "__init__", start_at_the_end)


def _without_resync():
    """A list no longer shows what was deleted unseen."""
    return patch.object(Known, "as_events", lambda _, listed: [("ADDED", item) for item in listed.items])


SABOTAGE = {"fence": _without_fence, "checkpoint": _without_checkpoint, "resync": _without_resync}

if __name__ == "__main__":
    with SABOTAGE[sys.argv.pop(1)]():
        main()
