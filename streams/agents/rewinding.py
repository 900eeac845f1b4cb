"""A worker that was frozen or cut off may miss that its topics were deleted and made again."""

from collections.abc import Mapping
from typing import TypeVar

from connectors.topics.store import TopicsGone

_Key = TypeVar("_Key")


def refuse_rewind(before: Mapping[_Key, int], after: Mapping[_Key, int]) -> None:
    """Raises TopicsGone if an offset has gone back, so that a standby drops what it has read of the old topics."""
    if any(after[key] < offset for key, offset in before.items()):
        raise TopicsGone("a topic has lost records that we had read")
