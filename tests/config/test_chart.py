"""What the chart renders. tests/live/test_chart.py installs it."""

import asyncio
import json
import tomllib
from base64 import b64encode

import pytest
import yaml

from config import generate
from connectors.kafka.security import read_security
from tests.support.chart import CHART, HelmFailed, container_of, helm, rendered
from tests.support.servers.processes import ROOT, make_certificate, program
from topostream.policy_file import load_policy

BROKERS = {"brokers": ["a.example:9093", "[::1]:9093"]}
LOGIN = {"username": 'a "b": $(HOME) $$', "passwordSecret": "login"}


def test_the_generated_files_are_current():
    files = {generate.SCHEMA: generate.values_schema(), **generate.manifests(program("helm"))}

    assert [path.name for path, text in files.items() if path.read_text() != text] == [], "run `make manifests`"
    assert set((ROOT / "config/manifests").rglob("*.yaml")) == files.keys() - {generate.SCHEMA}


def test_the_charts_files_are_the_ones_at_the_released_paths():
    for source in (CHART / "files").rglob("*.*"):
        assert (ROOT / "config" / source.relative_to(CHART / "files")).resolve() == source.resolve()


def test_it_has_the_projects_version_and_passes_lint():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]

    assert (chart["version"], chart["appVersion"]) == (version, version)
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, "--set=image.repository=a")


def test_the_manual_names_each_value():
    manual = (ROOT / "docs/install.md").read_text()

    assert [key for key in yaml.safe_load((CHART / "values.yaml").read_text()) if f"`{key}" not in manual] == []


def test_the_manuals_example_is_accepted():
    example = yaml.safe_load((ROOT / "docs/install.md").read_text().split("```yaml")[1].split("```")[0])

    assert "SASL_SSL" in json.dumps(rendered(**example))


def test_the_defaults_need_nothing_of_a_cluster_and_do_not_expose_the_page():
    objects = rendered()

    assert {name.partition("/")[0] for name in objects} == {
        *("ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"),
        *("Deployment", "ConfigMap", "Service", "PriorityClass", "FlowSchema", "PodDisruptionBudget"),
    }
    assert [port["name"] for port in objects["Service/topostream"]["spec"]["ports"]] == ["metrics"]
    assert "PAGE" not in json.dumps(objects["Deployment/topostream"])


def test_two_releases_share_no_object_and_no_lease():
    ours, theirs = rendered(), rendered(release="b")

    assert len(theirs) == len(ours)
    assert not ours.keys() & theirs.keys()
    assert '"TOPOSTREAM_PREFIX", "value": "b-topostream"' in json.dumps(theirs["Deployment/b-topostream"])


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"image": {}}, "No image is published"),
        ({"image": {"repository": "registry.example/a:1.0"}}, "repository"),
        ({"replica": 2}, "replica"),
        ({"replicas": None}, "replicas"),
        ({"crds": "false"}, "crds"),
        ({"storage": {"size": "2GB"}}, "size"),
        ({"storage": {"className": "fast"}}, "needs storage.persistent"),
        ({"policy": {"paking": "spread"}}, "paking"),
        ({"policy": {"holdAfter": 600}}, "holdAfter"),
        ({"policy": {"descheduler": {"strategies": ["defrag"]}}}, "strategies"),
        ({"replicas": 2, "page": {"expose": True}}, "standby"),
        ({"env": {"TOPOSTREAM_KAFKA_PASSWORD": "a"}}, "set kafka.sasl.passwordSecret"),
        ({"release": "4gpus"}, "must start with a letter"),
        ({"kafka": {"brokers": ["a.example"]}}, "brokers"),
        ({"kafka": {"tls": {"enabled": True}}}, "need kafka.brokers"),
        ({"kafka": BROKERS, "storage": {"persistent": True}}, "does not go with kafka.brokers"),
        ({"kafka": BROKERS | {"tls": {"caSecret": "ca"}}}, "need kafka.tls.enabled"),
        ({"kafka": BROKERS | {"sasl": {"password": "a"}}}, "password"),
        ({"kafka": BROKERS | {"sasl": LOGIN}}, "need kafka.sasl.mechanism"),
        ({"kafka": BROKERS | {"sasl": {"mechanism": "PLAIN", "username": "a"}}}, "PLAIN needs"),
        ({"kafka": BROKERS | {"sasl": LOGIN | {"mechanism": "OAUTHBEARER"}}}, "just one of"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, named):
    with pytest.raises(HelmFailed, match=named):
        rendered(**values)


@pytest.mark.parametrize(
    "policy",
    [
        yaml.safe_load((ROOT / "config/policies/default.yaml").read_text()),
        {"schedulerNames": ["no"], "holdAfter": None, "descheduler": {"cooldown": 0, "interval": "1h 30.5m"}},
        {"teams": {"quotas": [{"name": "010", "min": {"memory": 2**36, "cpu": 0.5}, "max": {"cpu": "1e3"}}]}},
    ],
)
def test_a_policy_reaches_the_worker_as_it_was_written(policy, tmp_path):
    (tmp_path / "policy").write_text(rendered(policy=policy)["ConfigMap/topostream-policy"]["data"]["policy.yaml"])
    (tmp_path / "written").write_text(json.dumps(policy))

    assert load_policy(tmp_path / "policy") == load_policy(tmp_path / "written")


@pytest.fixture
def container(tmp_path):
    certificate, key = (path.read_text() for path in make_certificate(tmp_path, "client"))
    secrets = {
        "ca": {"ca.crt": certificate},
        "client": {"tls.crt": certificate, "tls.key": key},
        "login": {"password": "the password"},
        "token": {"token": "the.token.itself"},
    }

    def container(**values):
        objects = rendered(**values)
        for name, data in secrets.items():
            objects[f"Secret/{name}"] = {"data": {key: b64encode(text.encode()) for key, text in data.items()}}
        workload = objects.get("StatefulSet/topostream") or objects["Deployment/topostream"]
        return container_of(workload, tmp_path, lambda kind, name: objects[f"{kind}/{name}"])

    return container


def test_the_values_for_kafka_are_what_the_worker_reads(container):
    tls = {"enabled": True, "caSecret": "ca", "clientSecret": "client"}
    sasl = LOGIN | {"mechanism": "SCRAM-SHA-512"}

    arguments, variables = container(kafka=BROKERS | {"partitions": 4, "tls": tls, "sasl": sasl})

    security = read_security(variables)
    assert (security.mechanism, security.username, security.password) == (
        "SCRAM-SHA-512",
        LOGIN["username"],
        "the password",
    )
    assert security.tls.cert_store_stats()["x509"] == 1
    assert {"TOPOSTREAM_KAFKA_CERT_FILE", "TOPOSTREAM_KAFKA_KEY_FILE"} <= variables.keys()
    assert (variables["TOPOSTREAM_KAFKA"], arguments[-1]) == ("a.example:9093,[::1]:9093", "--partitions=4")


def test_a_token_comes_from_a_secret_or_from_an_issuer(container):
    def settings(**sasl):
        return container(kafka=BROKERS | {"sasl": sasl | {"mechanism": "OAUTHBEARER"}})[1]

    extensions = {"cluster": "a-1", "pool": "b"}
    tokens = read_security(settings(oauth={"tokenSecret": "token", "extensions": extensions})).tokens
    assert (asyncio.run(tokens.token()), tokens.extensions()) == ("the.token.itself", extensions)

    issued = settings(**LOGIN, oauth={"tokenUrl": "https://issuer.example/token", "scope": "a b", "caSecret": "ca"})
    assert "issuer.example" in read_security(issued).tokens.source
    assert [issued[f"TOPOSTREAM_KAFKA_OAUTH_{name}"] for name in ("CLIENT_ID", "CLIENT_SECRET", "SCOPE")] == [
        LOGIN["username"],
        "the password",
        "a b",
    ]
    assert issued["TOPOSTREAM_KAFKA_OAUTH_CA_FILE"].endswith("ca.crt")


def test_a_token_of_the_service_account_is_projected_where_the_worker_looks(container, tmp_path):
    kafka = BROKERS | {"sasl": {"mechanism": "OAUTHBEARER", "oauth": {"audience": "kafka"}}}

    volume = rendered(kafka=kafka)["Deployment/topostream"]["spec"]["template"]["spec"]["volumes"][-1]

    assert volume["projected"]["sources"] == [{"serviceAccountToken": {"audience": "kafka", "path": "token"}}]
    assert container(kafka=kafka)[1]["TOPOSTREAM_KAFKA_OAUTH_TOKEN_FILE"] == str(tmp_path / volume["name"] / "token")


@pytest.mark.parametrize(("size", "limit"), [("3Gi", "1536Mi"), ("500Mi", "256000Ki")])
def test_history_gets_half_of_the_volume(container, tmp_path, size, limit):
    arguments, variables = container(storage={"size": size, "persistent": True})

    assert (arguments[-1], variables["TOPOSTREAM_DATA"]) == (f"--data-limit={limit}", str(tmp_path / "data"))


def test_an_exposed_page_answers_to_the_services_names(container):
    _, variables = container(page={"expose": True, "hosts": ["gpus.example"]})

    assert {"topostream.gpu.svc", "gpus.example"} <= set(variables["TOPOSTREAM_PAGE_HOSTS"].split(","))


def test_monitoring_has_the_shipped_rules_and_dashboard_and_finds_the_service():
    objects = rendered(monitoring={"serviceMonitor": True, "alerts": True, "dashboard": True, "labels": {"a": "b"}})
    rules, monitor, service = (
        objects[f"{kind}/topostream"] for kind in ("PrometheusRule", "ServiceMonitor", "Service")
    )
    (dashboard,) = objects["ConfigMap/topostream-dashboard"]["data"].values()

    assert rules["spec"] == yaml.safe_load((ROOT / "config/alerts.yaml").read_text())
    assert json.loads(dashboard) == json.loads((ROOT / "config/dashboard.json").read_text())
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert rules["metadata"]["labels"]["a"] == monitor["metadata"]["labels"]["a"] == "b"


def test_the_optional_parts_can_be_left_out():
    rights = dict.fromkeys(("resourceClaims", "tainter", "enqueuer", "quotaStatus"), False)

    objects = rendered(rbac=rights, flowSchema=False, disruptionBudget=False, priorityClassName="theirs")

    assert rendered().keys() - objects.keys() == {
        *("FlowSchema/topostream-leases", "PodDisruptionBudget/topostream", "PriorityClass/topostream"),
        *(
            f"{kind}/topostream-{role}"
            for kind in ("ClusterRole", "ClusterRoleBinding")
            for role in ("tainter", "enqueuer", "quota-status")
        ),
    }
    assert "resourceclaims" not in json.dumps(objects["ClusterRole/topostream-binder"])
    assert objects["Deployment/topostream"]["spec"]["template"]["spec"]["priorityClassName"] == "theirs"
