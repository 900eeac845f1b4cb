"""Credentials, topics and outages."""

import asyncio
import json
import sys
from contextlib import aclosing
from itertools import cycle

import pytest
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from kubernetes_asyncio.config import incluster_config

from connectors.kubernetes import listing, watching
from connectors.kubernetes.api import ApiError, open_api
from connectors.kubernetes.changes import Listed
from connectors.kubernetes.kinds import KIND_NAMED
from tests.support.cluster_state import bound
from tests.support.objects import GPU, pod, server
from tests.support.servers.kafka import PASSWORD, POWERLESS_USER, USER
from tests.support.servers.processes import LOOPBACK, eventually, free_ports

HELLO = "run", "--simulate", "examples/node.yaml", "--simulate", "examples/hello-gpu.yaml"
PODS = KIND_NAMED["Pod"]


def secured(kafka, **changes):
    settings = {"PROTOCOL": "SASL_SSL", "CA_FILE": kafka.certificate, "MECHANISM": "SCRAM-SHA-512"}
    settings |= {"USERNAME": USER, "PASSWORD": PASSWORD} | changes
    return {"TOPOSTREAM_KAFKA": kafka.secure_address} | {
        f"TOPOSTREAM_KAFKA_{key}": value for key, value in settings.items()
    }


@pytest.mark.only_on("kafka")
class TestKafka:
    @pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
    def test_every_client_speaks_tls_and_sasl(self, mechanism, stack, kube, kubeconfig):
        (stack.folder / "password").write_text(PASSWORD + "\r\n")
        settings = secured(stack.kafka, MECHANISM=mechanism, PASSWORD="", PASSWORD_FILE=stack.folder / "password")
        kube.create(*server("a"), pod("x", {GPU: 1}))

        worker = stack.spawn("run", "--kubeconfig", kubeconfig, "--verbose", **settings)

        assert bound(kube, "x") == "a gpu 0"
        assert "default/x" in stack.command("tail", "--no-follow", **settings).stdout
        assert "SNAPSHOT" in stack.command("record", "--out", "-", **settings).stdout
        assert PASSWORD not in worker.log

    @pytest.mark.parametrize(
        ("changes", "named"),
        [
            ({"PASSWORD": "wrong-horse"}, f"refused the user name or password of '{USER}' (SCRAM-SHA-512)"),
            ({"PASSWORD": "wrong-horse", "MECHANISM": "PLAIN"}, "refused the user name or password"),
            ({"MECHANISM": "SCRAM-SHA-256"}, "does not offer SASL SCRAM-SHA-256"),
            ({"CA_FILE": ""}, "is not trusted"),
            ({"USERNAME": POWERLESS_USER, "MECHANISM": "PLAIN"}, "cannot be created: Authorization failed"),
        ],
    )
    def test_a_wrong_credential_or_missing_right_is_named(self, changes, named, stack):
        result = stack.command(*HELLO, **secured(stack.kafka, **changes))

        assert result.returncode == 2
        assert named in result.stderr.splitlines()[-1]
        assert "horse" not in result.stderr

    def test_a_listener_of_another_protocol_is_pointed_out(self, stack):
        stack.spawn(*HELLO, TOPOSTREAM_KAFKA=stack.kafka.secure_address).says("does TOPOSTREAM_KAFKA_PROTOCOL match")

    def test_topics_are_created_with_their_compaction_and_retention(self, stack):
        stack.spawn(*HELLO).ready()
        resources = [ConfigResource(ConfigResourceType.TOPIC, f"{stack.prefix}.{name}") for name in ("pods", "journal")]

        (reply,) = stack.kafka.administer(lambda admin: admin.describe_configs(resources))

        pods, journal = ({key: value for key, value, *_ in resource[-1]} for resource in reply.resources)
        assert (pods["cleanup.policy"], pods["delete.retention.ms"]) == ("compact", "86400000")
        assert (journal["cleanup.policy"], journal["retention.ms"]) == ("delete", "604800000")

    @pytest.mark.parametrize(
        ("partitions", "settings", "named"),
        [
            (1, {"cleanup.policy": "delete"}, "state has cleanup.policy=delete, and needs compact"),
            (1, {"cleanup.policy": "compact", "delete.retention.ms": "5"}, "has delete.retention.ms=5"),
            (3, {"cleanup.policy": "compact"}, "--simulate needs topics with one partition"),
        ],
    )
    def test_a_topic_that_exists_is_checked(self, partitions, settings, named, stack):
        topic = NewTopic(f"{stack.prefix}.state", partitions, 1, None, settings)
        stack.kafka.administer(lambda admin: admin.create_topics([topic]))

        result = stack.command(*HELLO)

        assert (result.returncode, named in result.stderr) == (2, True)

    def test_topics_of_every_compression_type_are_read(self, stack, kube, kubeconfig):
        codecs = cycle(("lz4", "zstd", "snappy", "gzip", "uncompressed", "producer"))
        stack.kafka.configure_topics(stack.prefix, lambda _: {"compression.type": next(codecs)})
        kube.create(*server("a"), pod("x", {GPU: 1}))

        stack.run(kubeconfig)

        assert bound(kube, "x") == "a gpu 0"
        stack.assert_journal_replays()

    def test_topics_must_have_the_same_number_of_partitions(self, stack):
        topics = [NewTopic(f"{stack.prefix}.{name}", count, 1) for name, count in (("pods", 1), ("journal", 3))]
        stack.kafka.administer(lambda admin: admin.create_topics(topics))

        assert "journal has 3 partitions, and needs 1" in stack.command(*HELLO).stderr

    def test_more_replication_than_brokers_is_refused_and_a_wrong_prefix_named(self, stack):
        assert "replication factor" in stack.command(*HELLO, "--replication", "3").stderr.lower()
        assert "is --prefix right?" in stack.command("tail").stderr

    def test_an_outage_is_one_line_and_scheduling_goes_on_after_it(self, stack, kube, kubeconfig):
        kube.create(*server("a"), pod("before", {GPU: 1}))
        worker = stack.run(kubeconfig).ready()
        bound(kube, "before")

        stack.kafka.stop()
        try:
            kube.create(pod("during", {GPU: 1}))
            worker.until(lambda: "unreachable" in worker.get("/readyz")[1], "it is not ready")
            assert worker.get("/healthz")[0] == 200
        finally:
            stack.kafka.start()

        assert bound(kube, "during") == "a gpu 1"
        assert worker.ready().log.count(f"Kafka at {stack.kafka.address}: unreachable") == 1
        assert "Traceback" not in worker.log
        stack.assert_journal_replays()


class TestApiServer:
    def test_an_outage_is_one_line_and_scheduling_goes_on_after_it(self, stack, kube, kubeconfig):
        kube.create(*server("a"), pod("before", {GPU: 1}))
        worker = stack.run(kubeconfig).ready()
        bound(kube, "before")

        kube.stop_api_server()
        try:
            worker.says("could not be renewed in time")
            assert worker.get("/readyz")[0] == 503
        finally:
            kube.start_api_server()
        kube.create(pod("after", {GPU: 1}))

        assert bound(kube, "after") == "a gpu 1"
        assert worker.log.count(": unreachable") == 1

    def test_one_that_is_away_at_the_start_is_waited_for(self, stack, kube, kubeconfig):
        absent = stack.folder / "absent.kubeconfig"
        absent.write_text(kubeconfig.read_text().replace(str(kube.port), str(free_ports(1)[0])))
        worker = stack.run(absent)

        worker.says(f"the API server at https://{LOOPBACK}")
        assert (worker.get("/readyz")[0], worker.terminate()) == (503, 0)

    def test_a_wrong_token_is_named_and_not_shown(self, stack, kube):
        result = stack.command("run", "--kubeconfig", kube.kubeconfig("wrong", {"token": "hunter2"}))

        assert (result.returncode, "refused our credentials" in result.stderr) == (2, True)
        assert "hunter2" not in result.stderr

    @pytest.mark.parametrize("source", ["tokenFile", "exec", "in-cluster"])
    async def test_credentials_are_renewed(self, source, kube, tmp_path, monkeypatch):
        token = tmp_path / "token"
        token.write_text("expired")
        credential = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
        script = (
            f"import json; print(json.dumps({credential} | {{'status': {{'token': open({str(token)!r}).read()}}}}))"
        )
        plugin = {"apiVersion": credential["apiVersion"], "command": sys.executable, "args": ["-c", script]}
        user = {"tokenFile": {"tokenFile": str(token)}, "exec": {"exec": plugin}}.get(source)
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", LOOPBACK)
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(kube.port))
        monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
        monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(kube.certificate))

        async with open_api(user and str(kube.kubeconfig("renewed", user))) as api:
            token.write_text(kube.token_of("topostream"))

            assert (await api.call("GET", PODS.path))["kind"] == "PodList"

    async def test_we_act_as_whom_the_kubeconfig_says(self, kube):
        (admin,) = json.loads(kube.admin_kubeconfig.read_text())["users"]
        extra = {"example.com/on call": ["yes", "tonight"]}
        user = admin["user"] | {"as": "zoë", "as-uid": "7", "as-groups": ["red", "blue"], "as-user-extra": extra}

        async with open_api(str(kube.kubeconfig("modest", user))) as api:
            review = await api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
            with pytest.raises(ApiError, match='User "zoë" cannot list'):
                await api.call("GET", PODS.path)

        groups = ["red", "blue", "system:authenticated"]
        assert review["status"]["userInfo"] == {"username": "zoë", "uid": "7", "groups": groups, "extra": extra}

    def test_a_throttled_bind_waits_and_succeeds(self, stack, kube, proxy):
        kube.create(*server("a"), pod("x", {GPU: 1}))
        proxy.binds_to_throttle = 5

        worker = stack.run(proxy.kubeconfig)

        assert bound(kube, "x") == "a gpu 0"
        assert stack.transcript() == ["x -> a gpu 0"]
        assert worker.log.count("too many requests; waiting as long as it asks") == 1

    async def test_lists_are_paged_and_a_watch_that_has_really_expired_lists_again(self, kube, monkeypatch):
        monkeypatch.setattr(listing, "PAGE_SIZE", 2)
        kube.create(*(pod(name) for name in "abcde"))

        async with (
            open_api(str(kube.admin_kubeconfig)) as api,
            aclosing(watching.Watcher(api, PODS).updates()) as updates,
        ):
            assert [item["metadata"]["name"] for item in (await anext(updates)).items] == list("abcde")
            kube.delete("Pod", "c")
            kube.stop_api_server()  # It forgets the history that the watch would need.
            kube.start_api_server()
            after = await asyncio.wait_for(anext(updates), 60)

        assert isinstance(after, Listed)
        assert [item["metadata"]["name"] for item in after.items] == list("abde")

    async def test_a_watch_goes_on_from_where_the_last_one_ended(self, kube, monkeypatch):
        monkeypatch.setattr(watching, "_WATCH_SECONDS", 1)

        async with (
            open_api(str(kube.admin_kubeconfig)) as api,
            aclosing(watching.Watcher(api, PODS).updates()) as updates,
        ):
            await anext(updates)
            seen = []
            for name in "ab":
                update = asyncio.ensure_future(anext(updates))
                await asyncio.sleep(1.5)
                kube.create(pod(name))
                seen += [(kind, item["metadata"]["name"]) for kind, item in await asyncio.wait_for(update, 60)]

        assert seen == [("ADDED", "a"), ("ADDED", "b")]


def test_a_simulation_does_not_overwrite_a_real_clusters_topics(stack, kube, kubeconfig):
    kube.create(*server("a"))
    assert stack.run(kubeconfig).ready().terminate() == 0

    result = stack.command(*HELLO)

    assert (result.returncode, "hold a real cluster" in result.stderr) == (2, True)
    assert eventually(lambda: json.loads(dict(stack.records("topology"))["a"]))["node"]
