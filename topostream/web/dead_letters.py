"""The latest records that the scheduler could not use, for a live page."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from connectors.topics.messages import DEAD_LETTERS, BadMessage, Incoming, json_object
from connectors.topics.store import TopicStore
from connectors.trouble import Misconfigured, described, log

_MOST_LETTERS = 100


class _Letter(NamedTuple):
    """Without the record itself, which may hold anything."""

    time: str
    place: str
    cause: str


class DeadLetters:
    def __init__(self) -> None:
        self.version = 0
        self._latest: list[_Letter] = []  # replaced whole, so threads can read it

    def in_words(self, known: Collection[str]) -> list[str]:
        """The newest first, without those whose cause is `known`."""
        letters = (each for each in reversed(self._latest) if each.cause not in known)
        return [f"A dead letter of {each.time}, from {each.place}: {each.cause}" for each in letters]

    async def follow(self, store: TopicStore) -> None:
        """The page goes on without them if it may read only the state and the decisions."""
        failures: tuple[type[Exception], ...] = (Misconfigured, *store.errors)
        try:
            await store.require(DEAD_LETTERS)
            spans = await store.spans_of(DEAD_LETTERS, committed=True)
            async with store.reader(DEAD_LETTERS) as reader:
                # Each letter may be followed by a transaction's marker.
                reader.seek({each: max(span.start, span.stop - 2 * _MOST_LETTERS) for each, span in spans.items()})
                while True:
                    self.take(await reader.batch())
        except failures as error:
            log.warning("the page cannot show dead letters: %s", described(error))

    def take(self, batch: Iterable[Incoming]) -> None:
        letters = list(self._latest)
        for message in batch:
            self.version += 1
            with suppress(BadMessage):
                letters.append(_read(message))
        distinct = {(each.place, each.cause): each for each in sorted(letters)}  # A restart repeats a letter.
        self._latest = sorted(distinct.values())[-_MOST_LETTERS:]


def _read(message: Incoming) -> _Letter:
    letter = json_object(message)
    time, topic, partition, offset, cause = map(letter.get, ("time", "topic", "partition", "offset", "cause"))
    place = f"the topic {topic}" + (f", partition {partition}, offset {offset}" if offset != -1 else "")
    return _Letter(str(time), place, str(cause))
