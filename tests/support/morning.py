"""A short log with something for each part of the page.

At 0 s, `web` runs on a. At 100 s `big` arrives, and waits until `web` ends at 200 s. At 300 s a GPU of b fails, and
`huge` arrives, which never fits.
"""

from tests.support.logs import added, deleted, log_of, modified, until
from tests.support.objects import GPU, JOINT, RDMA, changed, device, node, pod, replica, server

WEB = changed(replica("web", "a", gpus=[0], namespace="shop"), "status.startTime", "2025-12-31T00:00:00Z")
LOG = log_of(
    added(0, *server("a", "ggnn | ggnn"), node("b", labels={"rack": "r7"}), device("b", "gg"), WEB),
    added(100, pod("big", {GPU: 4, RDMA: 400}, JOINT, namespace="ml")),
    deleted(200, WEB),
    modified(300, device("b", "gG")),
    added(300, pod("huge", {GPU: 8}, namespace="ml")),
    until(1000),
)
