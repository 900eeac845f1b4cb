"""Reads a Kubernetes cluster into an event log: once, or as it changes. It needs no right but to read."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from tempfile import TemporaryDirectory

import orjson

from connectors.kubernetes.api import Api, ApiError, open_api
from connectors.kubernetes.changes import Change, Known, Listed
from connectors.kubernetes.forbidden import ForbiddenKinds
from connectors.kubernetes.kinds import KINDS, WATCHED, Kind
from connectors.kubernetes.listing import is_served, list_all
from connectors.kubernetes.watching import Watcher
from connectors.logs.cursor import Fetched
from connectors.logs.writer import open_lines
from connectors.trouble import Misconfigured, log
from streams.agents.clock import now_text
from streams.model import Json
from topostream.service import serve

# Nothing is bound from a log, so here only nodes and pods are a must.
_READ = [
    kind._replace(without="reserved devices look free") if kind.name == "Reservation" else kind for kind in WATCHED
]
# Pods that exist have their priorities and claims already.
_FOR_NEW_PODS = [
    kind._replace(without="only those that other pods use are known") for kind in KINDS if not kind.watched
]


@contextmanager
def snapshot_of(kubeconfig: str, for_new_pods: bool = False) -> Iterator[list[str]]:
    """Saves the cluster as it is now to a temporary file, and gives that as a command's input."""
    with TemporaryDirectory() as folder:
        kinds = [*_FOR_NEW_PODS, *_READ] if for_new_pods else _READ
        if not serve(_save(kubeconfig, kinds, path := os.path.join(folder, "cluster"))):
            raise KeyboardInterrupt
        yield [Fetched(path, f"<snapshot of {kubeconfig}>")]


async def _save(kubeconfig: str, kinds: list[Kind], out: str) -> bool:
    async with open_api(kubeconfig) as api:
        api.outage.is_quiet = True  # Nothing is retried here, and the error says it all.
        try:
            found = {kind.name: await _readable(api, kind) for kind in kinds}
        except ApiError as error:
            cause = api.outage.cause or str(error)
            raise Misconfigured(f"{api.outage.subject}: {cause}") from None
    lists = [Listed(found[kind.name] or []) for kind in kinds if not kind.needs or found[kind.needs] is not None]
    with open_lines(out) as write:
        _write_events(write, [change for each in lists for change in Known().as_events(each)])
    return True


async def _readable(api: Api, kind: Kind) -> list[Json] | None:
    """None if we go without the kind."""
    for each in kind.in_each_version():
        try:
            return (await list_all(api, each))[0]
        except ApiError as error:
            if error.status == 403 and kind.without:
                if await is_served(api, kind):
                    log.warning("we may not list %s, so %s", kind.resource, kind.without)
                break
            if error.status != 404 or not kind.without:
                raise
    return None


async def record_cluster(kubeconfig: str | None, out: str, seconds: float | None) -> None:
    """Records until it is cancelled or the time is up. Each event is on disk as soon as it is seen."""
    async with open_api(kubeconfig) as api:
        forbidden = ForbiddenKinds(api)
        await forbidden.find(_READ)
        streams = [(Watcher(api, kind, forbidden=forbidden).updates(), Known()) for kind in _READ]
        # The first lists share one time, so that no pod is replayed against a part of the cluster.
        present = [change for updates, known in streams for change in known.changes(await anext(updates))]
        with open_lines(out, as_it_goes=True) as write, suppress(TimeoutError):
            _write_events(write, present)
            log.info("recorded %d objects to %s; following changes until interrupted", len(present), out)

            async def follow(stream: int) -> None:
                updates, known = streams[stream]
                async with aclosing(updates):
                    async for update in updates:
                        _write_events(write, known.changes(update))

            async with asyncio.timeout(seconds), asyncio.TaskGroup() as tasks:
                for stream in range(len(streams)):
                    tasks.create_task(follow(stream))


def _write_events(write: Callable[[bytes], object], changes: list[Change]) -> None:
    time = now_text()
    if changes:
        write(b"\n".join(orjson.dumps({"type": kind, "time": time, "object": item}) for kind, item in changes))
