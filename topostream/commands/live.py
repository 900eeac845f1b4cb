"""The commands that run the pipeline, follow it and record it."""

import os
import re
from contextlib import ExitStack, closing
from enum import StrEnum
from functools import partial
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from connectors.logs.reader import read_log
from connectors.topics import messages
from connectors.trouble import Misconfigured, log
from streams.model import Invalid, Policy
from streams.model.quantity import amount
from topostream.commands.options import PolicyFile, clear_errors
from topostream.commands.stores import Data, Kafka, Pipeline, Prefix
from topostream.inputs import check_paths
from topostream.policy_file import load_policy, reload_policy

Kubeconfig = Annotated[str | None, typer.Option(metavar="FILE", help="Default: in-cluster credentials, or kubectl's.")]

_LEAST_DATA_LIMIT = 2**20
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


class Role(StrEnum):
    CONNECTORS = "connectors"
    TOPOLOGY = "topology"
    ALLOCATION = "allocation"
    DESCHEDULER = "descheduler"
    BINDER = "binder"


def run(
    kafka: Kafka = None,
    data: Data = None,
    data_limit: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Without Kafka: trim the history to this. Default: 1Gi.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    policy: PolicyFile = None,
    prefix: Prefix = "topostream",
    role: Annotated[list[Role] | None, typer.Option(help="With Kafka: run only this role; may be repeated.")] = None,
    simulate: Annotated[
        list[str] | None, typer.Option(metavar="LOG", help="Feed a log in place of Kubernetes; may be repeated.")
    ] = None,
    speed: Annotated[
        float | None, typer.Option(min=0.001, metavar="N", help="Seconds of the log each second. Default: no pauses.")
    ] = None,
    replication: Annotated[
        int | None, typer.Option(min=1, max=32, metavar="N", help="Of new Kafka topics. Default: 3, or all brokers.")
    ] = None,
    partitions: Annotated[
        int | None, typer.Option(min=1, max=256, metavar="N", help="Of new topics. Default: 1, or 8 with poolLabel.")
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", envvar="TOPOSTREAM_LISTEN", help="For health and metrics. Default: 127.0.0.1:9464."
        ),
    ] = None,
    page: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", envvar="TOPOSTREAM_PAGE", help="For the page, or off. Default: 127.0.0.1:8464."
        ),
    ] = None,
    lease_namespace: Annotated[str, typer.Option(metavar="NAME", help="Where the Leases are.")] = "topostream",
    verbose: Annotated[bool, typer.Option("--verbose", help="Show the client libraries' logs too.")] = False,
) -> None:
    """Schedule a live cluster: from this one process, or with --kafka through a broker."""
    with clear_errors(), ExitStack() as stack:
        pipeline, roles = Pipeline(kafka, data, prefix), [str(each) for each in Role if not role or each in role]
        if len(roles) < len(Role) and not pipeline.uses_kafka:
            raise Misconfigured("--role goes with --kafka; without it, one process has every role")
        if simulate:
            roles = _simulated(roles, simulate, kubeconfig)
        elif speed:
            raise Misconfigured("--speed goes with --simulate")
        check_lease_namespace(lease_namespace)
        chosen = load_policy(policy) if policy else Policy()
        if simulate and not (pipeline.uses_kafka or pipeline.typed):
            # The usual folder, or that of the variable, is for a real cluster.
            pipeline = Pipeline(None, stack.enter_context(TemporaryDirectory(prefix="topostream-")), prefix)
        store = pipeline.store(None if data_limit is None else _bytes_in(data_limit))

        from streams.agents.worker import Worker, WorkerSettings
        from topostream.pipeline import beside_its_page
        from topostream.service import serve

        reload = reload_policy if chosen.model_fields_set else load_policy
        settings = WorkerSettings(
            roles=roles,
            policy=chosen,
            load_policy=partial(reload, policy) if policy and os.path.isfile(policy) else None,
            kubeconfig=kubeconfig,
            lease_namespace=lease_namespace,
            replication=replication,
            partitions=partitions,
            listen=listen,
            simulate=simulate or (),
            speed=speed,
        )
        worker = Worker(store, settings)
        serve(worker.run() if page == "off" else beside_its_page(worker, store, page), store, verbose)


def tail(
    topic: Annotated[str, typer.Argument(metavar="[TOPIC]", help=", ".join(messages.TOPICS))] = messages.DECISIONS,
    kafka: Kafka = None,
    data: Data = None,
    prefix: Prefix = "topostream",
    last: Annotated[int, typer.Option(min=0, metavar="N", help="Start with this many earlier records.")] = 10,
    from_beginning: Annotated[bool, typer.Option("--from-beginning", help="Start with all of them.")] = False,
    follow: Annotated[bool, typer.Option(help="Go on with new records.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON on a terminal too.")] = False,
) -> None:
    """Print decisions, or another topic, as they come."""
    with clear_errors():
        store = Pipeline(kafka, data, prefix).store()
        if (short := store.short_name(topic)) not in messages.TOPICS:
            raise Misconfigured(f"the topic must be one of {', '.join(messages.TOPICS)}")

        from topostream import following
        from topostream.service import serve

        serve(following.tail(store, short, None if from_beginning else last, follow, as_json), store)


def record(
    out: Annotated[str, typer.Option(metavar="FILE", help="Where to save it; - is stdout.")],
    kafka: Kafka = None,
    data: Data = None,
    kubeconfig: Annotated[str | None, typer.Option(metavar="FILE", help="Record this cluster instead.")] = None,
    prefix: Prefix = "topostream",
    seconds: Annotated[float | None, typer.Option(min=0, metavar="N", help="Stop recording a cluster then.")] = None,
) -> None:
    """Save a pipeline's journal; or, given a kubeconfig, record a cluster to an event log."""
    with clear_errors():
        pipeline = Pipeline(kafka, data, prefix)
        if not (kubeconfig or pipeline.is_known):
            raise Misconfigured("give --data or --kafka to save the journal, or --kubeconfig to record a cluster")
        if kubeconfig and pipeline.typed:
            raise Misconfigured(f"give {pipeline.typed} or --kubeconfig, not both")
        check_paths([kubeconfig] if kubeconfig else [], out)

        from topostream import cluster, recording
        from topostream.service import serve

        if kubeconfig:
            serve(cluster.record_cluster(kubeconfig, out, seconds))
        elif saved := serve(recording.record_journal(store := pipeline.store(), out), store):
            log.info("saved %d journal entries to %s", saved, out)


def check_lease_namespace(name: str) -> None:
    if not _NAMESPACE.fullmatch(name):
        raise Misconfigured("--lease-namespace must be the name of a namespace")


def _bytes_in(size: str) -> int:
    try:
        if (count := amount("memory", size)) >= _LEAST_DATA_LIMIT:
            return count
    except Invalid:
        pass
    raise Misconfigured("--data-limit must be a size of at least 1Mi, such as 500Mi or 2Gi")


def _simulated(roles: list[str], logs: list[str], kubeconfig: str | None) -> list[str]:
    if kubeconfig:
        raise Misconfigured("--simulate takes the place of --kubeconfig; give one of them")
    for path in filter(lambda path: os.path.isfile(path) or not (path == "-" or os.path.exists(path)), logs):
        with closing(read_log(path)) as records:
            next(records, None)  # An unreadable file is refused before any topic is touched.
    agents = [role for role in roles if role not in (Role.CONNECTORS, Role.BINDER)]
    return [*agents, "simulator"] if Role.CONNECTORS in roles else agents
