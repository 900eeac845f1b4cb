"""The real Helm against the real API server. No container runs: the pod's command runs here, with its own account."""

import http.client
import json
import os
from contextlib import closing

import pytest
import yaml

from tests.support.chart import CHART, IMAGE, HelmFailed, container_of, helm
from tests.support.cluster_state import bound
from tests.support.command import COMMAND, topostream
from tests.support.objects import GPU, pod, server
from tests.support.servers.control_plane import ControlPlane, definition_of
from tests.support.servers.processes import LOOPBACK, ROOT, eventually
from tests.support.stack import Worker, environment
from tests.support.users import RELEASED, warnings_in

MANIFESTS = ROOT / "config/manifests"
KINDS = (
    "deployments,statefulsets,services,configmaps,serviceaccounts,poddisruptionbudgets,roles,rolebindings,"
    "clusterroles,clusterrolebindings,priorityclasses,flowschemas"
)


class Release:
    def __init__(self, kube, name, namespace):
        self.kube, self.name, self.namespace = kube, name, namespace

    def helm(self, command, *arguments, **options):
        return helm(command, self.name, *arguments, f"--namespace={self.namespace}", kube=self.kube, **options)

    def install(self, *flags, **values):
        return self.helm("install", CHART, "--create-namespace", *flags, values=IMAGE | values)

    def upgrade(self, **values):
        return self.helm("upgrade", CHART, values=IMAGE | values)

    def get(self, *what):
        return json.loads(self.kube.kubectl("get", *what, f"--namespace={self.namespace}", "--output=json"))

    def objects(self):
        found = self.get(KINDS)["items"]
        return {f"{each['kind']}/{each['metadata']['name']}" for each in found if self.name in each["metadata"]["name"]}


@pytest.fixture
def start(kube, tmp_path):
    """Runs the container of a release's workload."""
    workers = []

    def start(release, name):
        workload = release.get("Deployment", name)
        arguments, variables = container_of(workload, tmp_path, release.get)
        variables.setdefault("TOPOSTREAM_DATA", os.devnull)  # The image sets it, and without a volume it is read-only.
        token = kube.token_of(workload["spec"]["template"]["spec"]["serviceAccountName"], release.namespace)
        settings = environment(KUBECONFIG=kube.kubeconfig("chart", {"token": token}), TOPOSTREAM_PAGE=0, **variables)
        workers.append(Worker([*COMMAND, *arguments], tmp_path / f"{len(workers)}.log", env=settings, cwd=ROOT))
        workers[-1].environment, workers[-1].token = settings, token
        return workers[-1].ready()

    yield start
    for worker in workers:
        worker.kill()
        print(worker.log)


@pytest.fixture
def new_cluster(tmp_path):
    with ControlPlane(tmp_path) as plane:
        yield plane


def priority_level(kube, token, method, path):
    """The one under which the API server says that it queued a request."""
    with closing(http.client.HTTPSConnection(LOOPBACK, kube.port, context=kube.tls, timeout=60)) as connection:
        connection.request(method, path, headers={"Authorization": f"Bearer {token}"})
        uid = connection.getresponse().getheader("X-Kubernetes-PF-PriorityLevel-UID")
    levels = kube.call("GET", "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations")["items"]
    return next(each["metadata"]["name"] for each in levels if each["metadata"]["uid"] == uid)


def test_install_bind_upgrade_to_kafka_and_uninstall(kube, kafka, start, tmp_path):
    release, name = Release(kube, "trial", "gpu-system"), "trial-topostream"
    kube.create(*server("a"), pod("x", {GPU: 1}))

    notes = release.install()
    first = start(release, name)

    assert bound(kube, "x") == "a gpu 0"
    assert f"kubectl -n gpu-system exec deployment/{name} -- topostream explain" in notes
    assert "gpu 0" in topostream("explain", "default/x", env=first.environment, cwd=ROOT).stdout

    lease = f"/apis/coordination.k8s.io/v1/namespaces/gpu-system/leases/{name}-binder"
    assert kube.call("GET", lease)["spec"]["holderIdentity"]
    requests = ("GET", lease), ("PUT", lease), ("GET", "/api/v1/pods")
    assert [priority_level(kube, first.token, *each) for each in requests] == [*["leader-election"] * 2, "workload-low"]

    policy = {"schedulerNames": ["topostream", "other"]}
    release.upgrade(policy=policy)
    workload = release.get("Deployment", name)
    assert workload["metadata"]["generation"] == 1, "a policy restarts nothing"
    container_of(workload, tmp_path, release.get)  # The kubelet renews the file.
    kube.create(pod("y", {GPU: 1}, schedulerName="other"))
    assert bound(kube, "y") == "a gpu 1"

    # As in a rolling update, the old pod is ended only when the new one is ready.
    release.upgrade(policy=policy, kafka={"brokers": [kafka.address]})
    second = start(release, name)
    assert first.terminate() == 0
    kube.create(pod("z", {GPU: 1}))
    assert bound(kube, "z") == "a gpu 2"
    assert warnings_in(first.log + second.log) == []

    assert second.terminate() == 0
    assert f"FlowSchema/{name}-leases" in release.objects()
    release.helm("uninstall")
    assert (release.objects(), set(kube.pods())) == (set(), {"x", "y", "z"})


def test_a_new_prefix_is_refused_while_pods_may_hold_the_old_lease(kube):
    release = Release(kube, "renamed", "renamed")
    release.install(storage={"persistent": True})

    with pytest.raises(HelmFailed, match="first upgrade with replicas=0"):
        release.upgrade(prefix="new")
    release.upgrade(replicas=0)
    release.upgrade(prefix="new")

    assert '"new"' in json.dumps(release.get("Deployment", "renamed-topostream")["spec"])
    release.helm("uninstall")


def test_the_other_values_are_accepted_and_fit_the_restricted_pod_security_standard(kube, tmp_path):
    kube.kubectl("create", "namespace", "restricted")
    kube.kubectl("label", "namespace", "restricted", "pod-security.kubernetes.io/warn=restricted")
    tls = {"enabled": True, "caSecret": "ca", "clientSecret": "client"}
    sasl = {"mechanism": "PLAIN", "username": "1", "passwordSecret": "2"}
    pods = {
        "image": {"repository": "registry.example:5000/a", "tag": "1", "pullSecrets": ["3"]},
        "nodeSelector": {"a": "true"},
        "tolerations": [{"operator": "Exists"}],
        "podAnnotations": {"a": "b: c"},
        "env": {"TOPOSTREAM_LISTEN": "[::]:9464"},
        "page": {"expose": True},
        "monitoring": {"dashboard": True},
    }
    for values in (
        {"storage": {"persistent": True, "className": "fast"}},
        {"kafka": {"brokers": ["a.example:9093"], "tls": tls, "sasl": sasl}, "replicas": 3},
        {"kafka": {"brokers": ["a.example:9093"], "sasl": {"mechanism": "OAUTHBEARER", "oauth": {"audience": "a"}}}},
    ):
        (path := tmp_path / "all.yaml").write_text(helm("template", "a", CHART, "-n=restricted", values=pods | values))

        assert "service/a-topostream created" in kube.kubectl(
            "create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", path
        )


def test_crds_are_made_only_where_missing_and_never_changed_or_deleted(new_cluster):
    kube, release = new_cluster, Release(new_cluster, "topostream", "topostream")
    crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

    def definitions():
        return {
            each["metadata"]["name"]: (each["metadata"]["uid"], each["spec"]) for each in release.get("crds")["items"]
        }

    # Helm 4 would overwrite, with no conflict, what another of its releases has applied.
    koordinators = definition_of("Device", "scheduling.koordinator.sh/v1alpha1")
    kube.call("PATCH", f"{crds}/{koordinators['metadata']['name']}?fieldManager=helm", koordinators, "apply-patch+yaml")
    kube.call("POST", crds, definition_of("PodGroup", "scheduling.volcano.sh/v1beta1"))
    eventually(lambda: "podgroups" in kube.kubectl("api-resources"), "Volcano's CRD")
    theirs = definitions()

    release.install(crds=False)
    assert definitions() == theirs
    release.upgrade()
    topologies = "clusternetworktopologies.scheduling.koordinator.sh"
    assert definitions().keys() - theirs.keys() == {topologies, "elasticquotas.scheduling.sigs.k8s.io"}
    assert all(definitions()[name] == theirs[name] for name in theirs)

    # Koordinator comes later, and replaces one of ours.
    replaced = kube.call("GET", f"{crds}/{topologies}")
    replaced["spec"]["names"]["shortNames"], replaced["metadata"]["annotations"] = ["theirs"], {}
    kube.call("PUT", f"{crds}/{topologies}", replaced)
    before = definitions()
    release.upgrade(replicas=2)
    release.helm("rollback", "2")
    release.helm("uninstall")
    release.install()
    assert definitions() == before


def test_the_released_manifests_take_todays_and_then_the_chart(new_cluster):
    kube, release = new_cluster, Release(new_cluster, "topostream", "topostream")
    kube.kubectl("apply", "-f", RELEASED, "-f", ROOT / "tests/config/released-deployment.yaml")
    released, deployment = release.objects(), release.get("Deployment", "topostream")

    def variables(workload):
        (container,) = workload["spec"]["template"]["spec"]["containers"]
        return container["env"], container.get("envFrom")

    kube.kubectl("apply", "--validate=strict", "-f", MANIFESTS / "rbac.yaml", "-f", MANIFESTS / "deployment.yaml")
    assert variables(release.get("Deployment", "topostream")) == variables(deployment)
    plain = release.objects()

    # Helm 4's server-side apply would leave kubectl as an owner of each field, and later upgrades would conflict.
    flags = ["--server-side=false"] if "--server-side" in helm("install", "--help") else []
    release.install("--take-ownership", *flags, kafka={"brokers": ["b.example:9092"]})
    adopted = release.get("Deployment", "topostream")
    assert adopted["metadata"]["uid"] == deployment["metadata"]["uid"]
    assert {"name": "TOPOSTREAM_KAFKA", "value": "b.example:9092"} in variables(adopted)[0]
    assert released < plain == release.objects()
    assert len(release.get("crds")["items"]) == len(list((ROOT / "config/crds").iterdir()))

    release.upgrade()
    assert "TOPOSTREAM_KAFKA" not in yaml.dump(variables(release.get("Deployment", "topostream")))
    release.helm("uninstall")
    assert release.objects() == set()
