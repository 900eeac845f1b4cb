"""Reads the cluster and the store side by side, so that one that is down hides nothing of the other."""

import asyncio
from collections.abc import Awaitable
from typing import TYPE_CHECKING, cast

from connectors.kubernetes.api import open_api
from connectors.sqlite.folder import DataFolder
from connectors.sqlite.health import read_folder
from connectors.stores import DATA
from connectors.topics.store import TopicStore
from connectors.trouble import Misconfigured, described
from topostream.doctor.checks import UNCHECKED, Check
from topostream.doctor.data_folder import check_folder
from topostream.doctor.facts import Intended
from topostream.doctor.reading import ClusterReader
from topostream.doctor.report import Checkup, check_cluster

if TYPE_CHECKING:
    from connectors.kafka.store import KafkaStore


async def examine(kubeconfig: str | None, store: TopicStore, intended: Intended, seconds: float) -> Checkup:
    flag, place = store.option
    cluster, broker = await asyncio.gather(
        _part("cluster", _cluster(kubeconfig, intended, seconds), "see to the kubeconfig and the API server"),
        _part("data", _folder(place, store.prefix), "see to --data")
        if flag == DATA
        else _part("kafka", _kafka(store, seconds), "see to --kafka, and to the variables for TLS and SASL"),
    )
    return Checkup(cluster.checks + broker.checks, cluster.errors + broker.errors)


async def _part(area: str, checking: Awaitable[list[Check]], remedy: str) -> Checkup:
    try:
        return Checkup(await checking, [])
    except (Misconfigured, OSError) as error:
        message = f"could not check anything here: {error}"
        return Checkup([Check(UNCHECKED, f"{area}/unreachable", message, remedy)], [str(error)])


async def _cluster(kubeconfig: str | None, intended: Intended, seconds: float) -> list[Check]:
    async with open_api(kubeconfig) as api:
        facts = await ClusterReader(api, intended, seconds).read()
    return await asyncio.to_thread(list, check_cluster(facts, intended))  # Kafka's time runs meanwhile.


async def _folder(place: str, prefix: str) -> list[Check]:
    return list(check_folder(read_folder(DataFolder(place, prefix))))


async def _kafka(store: TopicStore, seconds: float) -> list[Check]:
    from connectors.kafka.health import read_broker  # Kafka's client is slow to load.
    from topostream.doctor.broker import check_broker

    try:
        async with asyncio.timeout(seconds):
            return list(check_broker(await read_broker(cast("KafkaStore", store))))
    except store.errors as error:
        raise Misconfigured(f"{store.outage.subject}: {described(error)}") from None
