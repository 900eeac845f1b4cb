"""What only a scheduler without a broker has: its file, its replicas, and the way to Kafka and back."""

import json
import shutil
import sys
import time

import pytest

from connectors.kubernetes.pods import SUPERSEDED
from tests.support.apps import HIGH
from tests.support.browser import ask
from tests.support.cluster_state import assert_no_device_granted_twice, bound, count_bound, scheduled_condition
from tests.support.command import topostream
from tests.support.objects import GPU, pod, server
from tests.support.servers.control_plane import Refused
from tests.support.servers.processes import eventually, frozen
from tests.support.stack import environment

pytestmark = pytest.mark.only_on("sqlite")


def test_with_no_flag_it_schedules_and_every_command_finds_it(stack, kube, kubeconfig):
    home = {"TOPOSTREAM_DATA": "", "XDG_STATE_HOME": "", "HOME": stack.folder}
    data, prefix = stack.folder / ".local/state/topostream", f"--prefix={stack.prefix}"
    kube.create(*server("a", "g"), pod("first", {GPU: 1}))
    worker = stack.spawn("run", "--kubeconfig", kubeconfig, **home)
    assert bound(kube, "first") == "a gpu 0"
    kube.create(pod("second", {GPU: 1}))
    eventually(lambda: scheduled_condition(kube, "second"))

    def answer(*arguments):
        result = topostream(*arguments, "--data", data, prefix, env=environment())
        assert result.returncode == 0, result.stderr
        assert "warning" not in result.stderr
        return result.stdout

    assert json.loads(stack.command("explain", "second", "--json", **home).stdout)["status"] == "waiting"
    assert json.loads(answer("tail", "--last=1", "--no-follow"))["pod"] == "default/second"
    assert '"SNAPSHOT"' in answer("record", "--out=-")
    assert json.loads(answer("audit", "--json"))["findings"] == []
    assert "recorded" in answer("compare", "--since=1h")
    assert "GPU-hours" in answer("usage")
    page, following = (stack.spawn(each, "--data", data) for each in ("serve", "tail"))
    assert ask(page.page, "explain", pod="first")["placement"]["node"] == "a"
    kube.delete("Pod", "first")
    following.until(lambda: following.log.count('"type":"reserve"') == 2, "it shows the second reserve")

    second = stack.command("run", "--kubeconfig", kubeconfig, **home)
    assert second.returncode == 2
    assert f"another topostream (process {worker.popen.pid}) is running on {data}" in second.stderr
    assert "warning" not in worker.log


def test_after_kill_9_it_goes_on_from_its_last_commit(stack, kube, proxy, kubeconfig):
    kube.create(*server("a"), *(pod(f"p{number}", {GPU: 1}) for number in range(8)))
    proxy.most_binds = 3
    worker = stack.run(proxy.kubeconfig)
    eventually(lambda: count_bound(kube) == 3)
    decided = stack.transcript()

    worker.kill()
    worker = stack.run(kubeconfig)

    eventually(lambda: count_bound(kube) == 8)
    assert stack.transcript() == decided
    assert "warning" not in worker.log
    assert_no_device_granted_twice(kube)
    stack.assert_journal_replays()


def test_a_binding_of_the_last_leader_cannot_land_on_a_gpu_that_the_next_has_granted(stack, kube, proxy):
    """The Lease is deleted, as an operator may do to a leader that hangs. That loses what it said of the Bindings."""
    kube.create(*server("a", "g"), pod("slow", {GPU: 1}), pod("theirs", schedulerName="default-scheduler"))
    proxy.most_binds = 0
    leader = stack.run(proxy.kubeconfig)
    (path, late), *_ = eventually(lambda: proxy.binds)
    standby = stack.run(proxy.kubeconfig).ready()
    assert "no scheduler has been active" in ask(standby.page, "summary")["warning"]
    kube.create(pod("urgent", {GPU: 1}, **HIGH))
    # Telling `slow` that it waits would stop its Binding too, but only after a while.
    proxy.holds = lambda method, path, body: method == "PATCH" and b"conditions" in body

    with frozen(leader):
        proxy.most_binds = float("inf")
        kube.kubectl("delete", "lease", "-n", "topostream", f"{stack.prefix}-binder")
        assert bound(kube, "urgent") == "a gpu 0"

    with pytest.raises(Refused) as refusal:
        kube.call("POST", path, json.loads(late))
    assert refusal.value.status == 409
    assert [name for name, each in kube.pods().items() if is_superseded(each)] == ["slow", "urgent"]
    leader.says("allocation: standby")
    assert_no_device_granted_twice(kube)


def test_a_standby_does_not_take_a_deleted_lease_from_under_its_holder(stack, kube, kubeconfig):
    leader, standby = (stack.run(kubeconfig).ready() for _ in range(2))
    name = "lease", "-n", "topostream", f"{stack.prefix}-binder"
    holder = json.loads(kube.kubectl("get", *name, "-o", "json"))["spec"]["holderIdentity"]

    with frozen(leader):
        kube.kubectl("delete", *name)
        time.sleep(1.2)  # The standby looks twice meanwhile.

    assert holder in eventually(lambda: kube.kubectl("get", *name, "-o", "json", "--ignore-not-found"))
    assert "active" not in standby.log


def is_superseded(item):
    return SUPERSEDED in item["metadata"].get("annotations", ())


def test_a_lost_or_damaged_file_costs_only_the_history(stack, kube, kubeconfig):
    kube.create(*server("a", "ggg"), pod("first", {GPU: 1}), pod("large", {GPU: 4}))
    worker = stack.run(kubeconfig)
    assert bound(kube, "first") == "a gpu 0"

    shutil.rmtree(stack.data)
    worker.says("has been deleted or replaced; making the topics anew")
    kube.create(pod("second", {GPU: 1}))
    assert bound(kube, "second") == "a gpu 1"
    eventually(lambda: worker.metrics()["binds_total"] == 2)
    superseded = kube.pods()["large"]["metadata"]["annotations"][SUPERSEDED]
    assert worker.terminate() == 0

    stack.file.write_bytes(stack.file.read_bytes().replace(b'"minor":1', b'"minor":2'))
    kube.create(pod("third", {GPU: 1}))
    worker = stack.run(kubeconfig)
    assert bound(kube, "third") == "a gpu 2"
    assert "fails its checksum); keeping it as" in worker.log
    assert kube.pods()["large"]["metadata"]["annotations"][SUPERSEDED] == superseded, "a clean stop leaves no doubt"


def test_on_a_full_disk_it_hands_over_and_says_why(stack, kube, kubeconfig):
    """A limit on the size of files stands in for the disk, since that needs no right to mount."""
    kube.create(*server("a"))
    limited = "import resource as r, topostream.cli as c; r.setrlimit(r.RLIMIT_FSIZE, (2**21, 2**21)); c.main()"
    usual, stack.program = stack.program, (sys.executable, "-c", limited)
    leader, stack.program = stack.run(kubeconfig).ready(), usual
    stack.run(kubeconfig).ready()

    for number in range(40):
        kube.create(pod(f"p{number}", {GPU: 1}))

    assert leader.popen.wait(60) == 2
    assert "disk is full or failing. All that was committed is kept" in leader.log
    eventually(lambda: count_bound(kube) == 8)
    assert_no_device_granted_twice(kube)


def test_moving_to_kafka_and_back_needs_only_the_flag(stack, kafka, kube, kubeconfig):
    """Each new worker starts before the old one stops, as in a rolling update."""
    kube.create(*server("a", "gg"), pod("first", {GPU: 1}))
    worker = stack.run(kubeconfig)
    assert bound(kube, "first") == "a gpu 0"

    on_kafka = stack.spawn("run", "--kubeconfig", kubeconfig, "--kafka", kafka.address).ready()
    assert worker.terminate() == 0
    kube.create(pod("second", {GPU: 1}))
    assert bound(kube, "second") == "a gpu 1"
    kube.delete("Pod", "first")

    stack.run(kubeconfig).ready()
    assert on_kafka.terminate() == 0
    kube.create(pod("third", {GPU: 1}))
    assert bound(kube, "third") == "a gpu 0"
    assert stack.transcript() == ["first -> a gpu 0", "first leaves a: deleted", "third -> a gpu 0"]
