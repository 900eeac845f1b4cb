import json
from itertools import count
from pathlib import Path

import pytest

from tests.support.apps import define_priorities
from tests.support.servers.control_plane import ControlPlane
from tests.support.servers.faulty_proxy import FaultyProxy
from tests.support.servers.kafka import Kafka
from tests.support.servers.kubelet import Kubelet
from tests.support.servers.processes import BIN, ROOT, SERVERS, missing
from tests.support.stack import Stack

# The store matters most to these. The others run on Kafka only with --both-stores, which keeps CI within its time.
_ALWAYS_ON_BOTH = {
    *("test_asking", "test_descheduling", "test_doctor", "test_estimates", "test_field_cases", "test_scheduling"),
    *("test_simulating", "test_teams"),
}

_numbers = count()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """These tests mostly wait, so two processes share them, each with its own servers."""
    live = [item for item in items if Path(__file__).parent in item.path.parents]
    for number, item in enumerate(live):
        item.add_marker(pytest.mark.live)
        item.add_marker(pytest.mark.xdist_group(f"live-{number % 2}"))


def pytest_generate_tests(metafunc):
    """Any test of a stack can run on both stores, unless it is marked `only_on` one."""
    if "store" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("only_on")
        is_on_both = metafunc.config.getoption("both_stores") or metafunc.definition.path.stem in _ALWAYS_ON_BOTH
        metafunc.parametrize("store", only.args if only else ("sqlite", "kafka") if is_on_both else ("sqlite",))


@pytest.fixture(scope="session", autouse=True)
def servers():
    if not ((BIN / "kube-apiserver").exists() and any(SERVERS.glob("kafka/fetched-*"))):
        missing("the real Kafka and Kubernetes are not here; `make servers` fetches them")


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane:
        plane.kubectl("apply", "-f", ROOT / "config/manifests/rbac.yaml")
        plane.define_kinds()
        define_priorities(plane)
        yield plane


@pytest.fixture
def kube(control_plane):
    """An empty cluster."""
    yield control_plane
    control_plane.empty()


@pytest.fixture
def kubelet(kube):
    with Kubelet(kube) as stand_in:
        yield stand_in


@pytest.fixture
def controllers(kube, kubelet):
    """They start anew for each test, since they would undo the objects that other tests write by hand."""
    with kube.controllers():
        yield


@pytest.fixture
def kubeconfig(kube):
    """With the shipped roles, not an administrator's."""
    return kube.kubeconfig("scheduler", {"token": kube.token_of("topostream")})


@pytest.fixture
def proxy(kube, kubeconfig):
    with FaultyProxy(kube) as faulty:
        faulty.kubeconfig = faulty.kubeconfig_like(kubeconfig)
        yield faulty


@pytest.fixture
def stack(store, request, tmp_path):
    installation = Stack(
        request.getfixturevalue("kafka") if store == "kafka" else None, f"test{next(_numbers)}", tmp_path
    )
    yield installation
    installation.close()


@pytest.fixture
def scheduler(stack, kubeconfig):
    """Starts a worker, with these keys in its policy."""

    def scheduler(through=kubeconfig, **policy):
        path = stack.folder / "policy.json"
        path.write_text(json.dumps(policy))
        return stack.spawn("run", "--kubeconfig", through, "--policy", path)

    return scheduler
