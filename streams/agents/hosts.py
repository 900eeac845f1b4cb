"""Chooses what runs an agent."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, cast

from connectors.topics.store import TopicStore
from streams.agents.hosting import Host
from streams.agents.local_host import LocalHost
from streams.agents.metrics import Status

if TYPE_CHECKING:
    from connectors.kafka.store import KafkaStore


@contextmanager
def open_host(
    store: TopicStore, role: str, topics: Sequence[str], status: Status, changelog: str | None = None
) -> Iterator[Host]:
    with ExitStack() as stack:
        host: Host
        if store.is_shared:
            from streams.agents.faust_host import faust_host  # Faust is slow to load.

            host = stack.enter_context(faust_host(cast("KafkaStore", store), role, topics, status, changelog))
        else:
            host = LocalHost(store, role, topics, status, changelog)
        status.lags[role] = host.lags
        stack.callback(status.lags.pop, role)
        yield host
