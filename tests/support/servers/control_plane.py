"""A real etcd and API server. The controllers and kube-scheduler run only for the tests that ask for them."""

import http.client
import json
import secrets
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

from tests.support.servers.processes import BIN, LOOPBACK, ROOT, Process, eventually, free_ports, make_certificate

DEVICE_CRD = ROOT / "config/crds/device.yaml"
# Other projects' kinds. Our definitions of them have no schema.
OTHERS_KINDS = (
    ("PodGroup", "scheduling.x-k8s.io/v1alpha1"),
    ("PodGroup", "scheduling.volcano.sh/v1beta1"),
    ("PodGroup", "scheduling.run.ai/v2alpha2"),
    ("ElasticQuota", "scheduling.x-k8s.io/v1alpha1"),
    ("Queue", "scheduling.volcano.sh/v1beta1"),
    ("Queue", "scheduling.run.ai/v2"),
    ("Job", "batch.volcano.sh/v1alpha1"),
    ("PyTorchJob", "kubeflow.org/v1"),
)
PATHS = {
    "Node": "/api/v1/nodes",
    "Device": "/apis/scheduling.koordinator.sh/v1alpha1/devices",
    "Pod": "/api/v1/namespaces/default/pods",
    "Deployment": "/apis/apps/v1/namespaces/default/deployments",
    "ReplicaSet": "/apis/apps/v1/namespaces/default/replicasets",
    "StatefulSet": "/apis/apps/v1/namespaces/default/statefulsets",
    "DaemonSet": "/apis/apps/v1/namespaces/default/daemonsets",
    "Job": "/apis/batch/v1/namespaces/default/jobs",
    "PodDisruptionBudget": "/apis/policy/v1/namespaces/default/poddisruptionbudgets",
    "PodGroup": "/apis/scheduling.sigs.k8s.io/v1alpha1/namespaces/default/podgroups",
    "ElasticQuota": "/apis/scheduling.sigs.k8s.io/v1alpha1/namespaces/default/elasticquotas",
    **{
        f"{kind}.{version.partition('/')[0]}": (
            f"/apis/{version}/{'' if kind == 'Queue' else 'namespaces/default/'}{kind.lower()}s"
        )
        for kind, version in OTHERS_KINDS
    },
    "ClusterNetworkTopology": "/apis/scheduling.koordinator.sh/v1alpha1/clusternetworktopologies",
    "PersistentVolumeClaim": "/api/v1/namespaces/default/persistentvolumeclaims",
    "PersistentVolume": "/api/v1/persistentvolumes",
    "StorageClass": "/apis/storage.k8s.io/v1/storageclasses",
    "CSINode": "/apis/storage.k8s.io/v1/csinodes",
    "DeviceClass": "/apis/resource.k8s.io/v1/deviceclasses",
    "ResourceSlice": "/apis/resource.k8s.io/v1/resourceslices",
    "ResourceClaimTemplate": "/apis/resource.k8s.io/v1/namespaces/default/resourceclaimtemplates",
    "ResourceClaim": "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims",
    "DeviceTaintRule": "/apis/resource.k8s.io/v1alpha3/devicetaintrules",  # only with `alpha_dra`
}
ALPHA_DRA_GATES = (
    *("DRAConsumableCapacity", "DRADeviceBindingConditions", "DRADeviceTaints"),
    *("DRAExtendedResource", "DRAPartitionableDevices"),
)
_ALL_ALPHA_DRA = ",".join(f"{gate}=true" for gate in ALPHA_DRA_GATES)
# Those that act on pods and nodes. The rest would only slow each start.
CONTROLLERS = (
    *("deployment", "replicaset", "statefulset", "daemonset", "job", "disruption"),
    *("garbage-collector", "pod-garbage-collector", "node-lifecycle", "taint-eviction", "resourceclaim"),
)


def definition_of(kind, api_version):
    (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": group, "scope": "Cluster" if kind == "Queue" else "Namespaced"}
    spec["names"] = {"kind": kind, "plural": plural}
    spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
    if kind == "ElasticQuota":  # as in scheduler-plugins
        spec["versions"][0]["subresources"] = {"status": {}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": spec,
    }


def kind_of(item):
    """Its key in PATHS."""
    qualified = f"{item['kind']}.{item['apiVersion'].partition('/')[0]}"
    return qualified if qualified in PATHS else item["kind"]


class Refused(Exception):
    def __init__(self, status, text):
        super().__init__(status, text)
        self.status = status


CALL_ERRORS = (OSError, http.client.HTTPException, Refused)


class ControlPlane:
    def __init__(self, folder, alpha_dra=False):
        """`alpha_dra` turns on all of DRA's alpha features, in the API server and in each program that is run."""
        self.folder, self.alpha_dra = folder, alpha_dra
        self.port, self._etcd_port, self._peer_port = free_ports(3)
        self.certificate, self._key = make_certificate(folder, "apiserver")
        self.tls = ssl.create_default_context(cafile=self.certificate)
        self._token = secrets.token_hex(16)
        (folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self.admin_kubeconfig = self.kubeconfig("admin", {"token": self._token})
        self._connections = threading.local()
        self._etcd = self._api_server = None

    def __enter__(self):
        etcd, peer = (f"http://{LOOPBACK}:{port}" for port in (self._etcd_port, self._peer_port))
        flags = dict.fromkeys(("listen-client-urls", "advertise-client-urls"), etcd)
        flags |= dict.fromkeys(("listen-peer-urls", "initial-advertise-peer-urls"), peer)
        flags |= {"initial-cluster": f"default={peer}", "data-dir": self.folder / "etcd", "unsafe-no-fsync": "true"}
        self._etcd = self._start("etcd", flags)
        try:
            self.start_api_server()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in filter(None, (self._api_server, self._etcd)):
            process.kill()

    def start_api_server(self, **further_flags):
        flags = {
            "etcd-servers": f"http://{LOOPBACK}:{self._etcd_port}",
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",
            "tls-cert-file": self.certificate,
            "tls-private-key-file": self._key,
            "token-auth-file": self.folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-cluster-ip-range": "10.96.0.0/24",
            "service-account-issuer": "topostream-tests",
            "service-account-key-file": self._key,
            "service-account-signing-key-file": self._key,
            "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
        }
        if self.alpha_dra:
            flags |= {"feature-gates": _ALL_ALPHA_DRA, "runtime-config": "resource.k8s.io/v1alpha3=true"}
        self._api_server = self._start("kube-apiserver", flags | further_flags)
        self._api_server.until(
            lambda: self.answers("/readyz") and self.answers("/api/v1/namespaces/default"), "it is ready"
        )

    def stop_api_server(self):
        self._api_server.kill()

    def kubeconfig(self, name, user):
        cluster = {"server": f"https://{LOOPBACK}:{self.port}", "certificate-authority": str(self.certificate)}
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(content))
        return path

    def token_of(self, account, namespace="topostream"):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.call("POST", path, {"spec": {}})["status"]["token"]

    def kubectl(self, *arguments):
        command = [
            BIN / "kubectl",
            "--kubeconfig",
            self.admin_kubeconfig,
            "--cache-dir",
            self.folder / "cache",
            *arguments,
        ]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def define_kinds(self):
        self.kubectl("apply", "-f", DEVICE_CRD.parent)
        (path := self.folder / "crds.json").write_text(
            "".join(json.dumps(definition_of(*each)) for each in OTHERS_KINDS)
        )
        self.kubectl("apply", "-f", path)
        eventually(lambda: all(self.answers(PATHS[kind]) for kind in self._kinds()), "the CRDs")

    @contextmanager
    def running(self, program, *flags):
        """Another of Kubernetes' programs, with no port of its own."""
        command = [BIN / program, "--secure-port=0", "--leader-elect=false", "--kubeconfig", self.admin_kubeconfig]
        command += [f"--feature-gates={_ALL_ALPHA_DRA}"] if self.alpha_dra else []
        process = Process(
            [*command, "--kube-api-qps=1000", "--kube-api-burst=1000", *flags], self.folder / f"{program}.log"
        )
        try:
            yield process
        finally:
            process.kill()

    @contextmanager
    def controllers(self):
        """kube-controller-manager and kube-scheduler. They need a `Kubelet`, or they will take the nodes for lost."""
        chosen = ",".join(f"{name}-controller" for name in CONTROLLERS)
        with self.running("kube-controller-manager", f"--controllers={chosen}"), self.running("kube-scheduler"):
            yield

    def call(self, method, path, body=None, patch="merge-patch+json"):
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": f"application/{patch if method == 'PATCH' else 'json'}",
        }
        if not getattr(self._connections, "open", None) or time.monotonic() > self._connections.good_until:
            self._connections.open = self._connect()
        self._connections.good_until = time.monotonic() + 60  # The server closes one that is idle for 90 s.
        try:
            self._connections.open.request(method, path, body and json.dumps(body), headers)
            reply = self._connections.open.getresponse()
            text = reply.read().decode()
        except (OSError, http.client.HTTPException):
            self._connections.open = None
            raise
        if reply.status >= 300:
            raise Refused(reply.status, text)
        return json.loads(text) if text.startswith("{") else text

    def watch(self, path):
        """Yields the events of one watch. `path` has its query."""
        with closing(self._connect()) as connection:
            connection.request("GET", f"{path}&watch=true", headers={"Authorization": f"Bearer {self._token}"})
            reply = connection.getresponse()
            if reply.status >= 300:
                raise Refused(reply.status, reply.read().decode())
            for event in (json.loads(line) for line in reply if line.endswith(b"\n")):
                if event["type"] == "ERROR":
                    raise Refused(event["object"]["code"], event["object"]["message"])
                yield event

    def answers(self, path):
        with suppress(*CALL_ERRORS):
            return bool(self.call("GET", path))
        return False

    def create(self, *items):
        """The server gives each its own UID."""

        def post(item):
            path = PATHS[kind_of(item)].replace("/default/", f"/{item['metadata'].get('namespace')}/")
            return self.call("POST", path, item | {"metadata": item["metadata"] | {"uid": None}})

        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(post, items))

    def delete(self, kind, name=""):
        """At once, with no grace period."""
        options = "gracePeriodSeconds=0&propagationPolicy=Background"
        self.call("DELETE", f"{PATHS[kind]}/{name}".rstrip("/") + f"?{options}")

    def empty(self):
        """Deletes every object of the kinds in `PATHS`. The controllers must have stopped."""
        for kind in self._kinds():
            self.delete(kind)
        for kind in "Deployment", "ReplicaSet", "Pod", "PodDisruptionBudget":  # What our own manifest made
            self.call("DELETE", PATHS[kind].replace("/default/", "/topostream/") + "?gracePeriodSeconds=0")
        for kind in "Pod", "ResourceClaim":  # A Job's pods and allocated claims wait for their controllers.
            for name in self.objects(kind):
                self.call("PATCH", f"{PATHS[kind]}/{name}", {"metadata": {"finalizers": None}})

    def pods(self):
        return self.objects("Pod")

    def objects(self, kind):
        return {item["metadata"]["name"]: item for item in self.call("GET", PATHS[kind])["items"]}

    def _kinds(self):
        return [kind for kind in PATHS if self.alpha_dra or kind != "DeviceTaintRule"]

    def _connect(self):
        return http.client.HTTPSConnection(LOOPBACK, self.port, context=self.tls, timeout=60)

    def _start(self, program, flags):
        arguments = [f"--{name}={value}" for name, value in flags.items()]
        return Process([BIN / program, *arguments], self.folder / f"{program}.log")
