"""Demands that must survive the real API server and trimming: vendors, MIG, node reservations, the scheduler's name."""

from tests.support.cluster_state import bound, placement
from tests.support.objects import AMD, GPU, MIG, NODE_RESERVATION, SCHEDULER_NAME, VENDOR, changed, device, node, pod
from tests.support.servers.control_plane import PATHS


def test_vendors_slices_reserved_room_and_the_scheduler_name_label(stack, kube, kubeconfig):
    reserving = changed(node("amd"), "metadata.annotations", {NODE_RESERVATION: '{"resources":{"cpu":"60"}}'})
    kube.create(reserving, device("amd", "gg", labels={VENDOR: "amd"}))
    kube.create(node("nvidia", room={"cpu": 1, MIG: 7}), device("nvidia", "gg", labels={VENDOR: "nvidia"}))
    kube.create(pod("slice", {MIG: 1}, nodeName="nvidia", schedulerName="other"))
    kube.create(pod("theirs", labels={SCHEDULER_NAME: "other"}))
    stack.run(kubeconfig).ready()

    kube.create(pod("rocm", {AMD: 1}, labels={SCHEDULER_NAME: "topostream"}, schedulerName="other"))
    assert bound(kube, "rocm") == "amd gpu 0"

    kube.create(pod("cuda", {GPU: 1}))
    stack.decides(f"cuda waits: gpu fenced, insufficient {GPU}")
    kube.delete("Pod", "slice")
    assert bound(kube, "cuda") == "nvidia gpu 0"

    kube.create(pod("large", {"cpu": 8}))
    stack.decides("large waits: insufficient cpu")
    kube.call("PATCH", f"{PATHS['Node']}/amd", {"metadata": {"annotations": {NODE_RESERVATION: None}}})
    assert bound(kube, "large") == "amd"

    assert not placement(kube.pods()["theirs"])
    kube.call("PATCH", f"{PATHS['Pod']}/theirs", {"metadata": {"labels": {SCHEDULER_NAME: None}}})
    assert bound(kube, "theirs")
    stack.assert_journal_replays()
