"""Gangs whose members differ."""

from tests.support.jobs import gang_settings
from tests.support.objects import GPU, node, pod


def mixed(*requests, settings=None):
    annotations = gang_settings(len(requests), name="mix") | (settings or {})
    return [pod(f"mix-{rank}", asked, annotations) for rank, asked in enumerate(requests)]


def tight_gang(times=1):
    """Each node has 8 GPUs and 64 CPUs. Taking the largest members first leaves CPUs and GPUs on different nodes."""
    kinds = [{GPU: 2, "cpu": 24}] * 3 + [{GPU: 2, "cpu": 8}] * 5 + [{GPU: 1, "cpu": 16}] * 5
    return *(node(f"n{n}", room={GPU: 8}) for n in range(3 * times)), *mixed(*kinds * times)
