"""Real Apache Kafka brokers, each with a plain listener and one for TLS with SASL."""

import asyncio
import subprocess
from contextlib import ExitStack

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from connectors.kafka.requirements import SETTINGS
from tests.support.servers.issuer import AUDIENCE, write_keys
from tests.support.servers.processes import (
    LOOPBACK,
    SERVERS,
    Process,
    accepts_connections,
    eventually,
    free_ports,
    make_certificate,
)

USER, PASSWORD = "scheduler", "correct-horse"
POWERLESS_USER = "visitor"

_SECURITY = "org.apache.kafka.common.security"
_OAUTH = "listener.name.sasl_ssl.oauthbearer"
_VALIDATOR = f"{_SECURITY}.oauthbearer.OAuthBearerValidatorCallbackHandler"


class Kafka:
    def __init__(self, folder, joins=None, **settings):
        """It is its own controller, unless it `joins` another broker."""
        self.folder = folder
        self.port, secure_port, controller_port = free_ports(3)
        self.address, self.secure_address = f"{LOOPBACK}:{self.port}", f"{LOOPBACK}:{secure_port}"
        self.certificate, self.key = make_certificate(folder, "kafka")
        (folder / "kafka.pem").write_text(self.key.read_text() + self.certificate.read_text())
        self._keys = write_keys(self.key, folder / "jwks.json").as_uri()
        users = f'user_{USER}="{PASSWORD}" user_{POWERLESS_USER}="{PASSWORD}"'
        defaults = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": folder / "data",
            "listeners": f"PLAINTEXT://{self.address},SASL_SSL://{self.secure_address},CONTROLLER://{LOOPBACK}:{controller_port}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{LOOPBACK}:{controller_port}",
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 2,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 2,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "kafka.pem",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": f"{_SECURITY}.plain.PlainLoginModule required {users};",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{_SECURITY}.scram.ScramLoginModule required;",
            f"{_OAUTH}.sasl.jaas.config": f"{_SECURITY}.oauthbearer.OAuthBearerLoginModule required;",
            f"{_OAUTH}.sasl.server.callback.handler.class": _VALIDATOR,
            f"{_OAUTH}.connections.max.reauth.ms": 3_600_000,  # With this, a session ends when its token expires.
            # The default of Kafka 4.1.1 checks neither the signature nor the audience.
            "sasl.oauthbearer.jwt.validator.class": f"{_SECURITY}.oauthbearer.BrokerJwtValidator",
            "sasl.oauthbearer.jwks.endpoint.url": self._keys,
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.clock.skew.seconds": 0,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{USER}",
        }
        self.voters = defaults["controller.quorum.voters"]
        if joins:
            listeners = defaults["listeners"].rpartition(",")[0]
            defaults |= {"process.roles": "broker", "controller.quorum.voters": joins.voters, "listeners": listeners}
        self._properties = folder / "server.properties"
        self._properties.write_text("".join(f"{key}={value}\n" for key, value in (defaults | settings).items()))
        scram = f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"
        storage = [
            "format",
            "--cluster-id",
            "dG9wb3N0cmVhbS10ZXN0cw",
            "--config",
            self._properties,
            "--add-scram",
            scram,
        ]
        subprocess.run([*self._java("kafka.tools.StorageTool"), *storage], check=True, capture_output=True)
        self.process = None

    def start(self):
        self.process = Process([*self._java("kafka.Kafka"), self._properties], self.folder / "kafka.log")
        self.process.until(lambda: accepts_connections(self.port), "Kafka listens")

    def stop(self):
        if self.process:
            self.process.kill()

    def administer(self, action):
        async def act():
            admin = AIOKafkaAdminClient(bootstrap_servers=self.address)
            await admin.start()
            try:
                return await action(admin)
            finally:
                await admin.close()

        return asyncio.run(act())

    def configure_topics(self, prefix, changes):
        """Creates or alters an installation's topics, as an operator would. `changes` gives each one's settings."""
        wanted = {
            f"{prefix}.{topic}": {key: str(value) for key, value in (usual | changes(topic)).items()}
            for topic, usual in SETTINGS.items()
        }

        async def configure(admin):
            if wanted.keys() <= set(await admin.list_topics()):
                await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, *each) for each in wanted.items()])
            else:
                await admin.create_topics([NewTopic(name, 1, 1, None, settings) for name, settings in wanted.items()])

        self.administer(configure)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def _java(self, main):
        # The quick compiler alone leaves more of a small machine to what is being tested.
        options = ["-Xmx1g", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        options.append(f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self._keys}")
        return ["java", *options, "-cp", f"{SERVERS / 'kafka'}/*", main]


class ThreeBrokers(ExitStack):
    """The first is the controller too."""

    def __init__(self, folder):
        super().__init__()
        copies = dict.fromkeys(("offsets.topic.replication.factor", "transaction.state.log.replication.factor"), 3)
        spread = dict.fromkeys(("offsets.topic.num.partitions", "transaction.state.log.num.partitions"), 6)
        settings, self.brokers = copies | spread | {"transaction.state.log.min.isr": 2}, []
        for number in (1, 2, 3):
            (own := folder / str(number)).mkdir(parents=True)
            self.brokers.append(Kafka(own, next(iter(self.brokers), None), **settings | {"node.id": number}))
        self.address = ",".join(each.address for each in self.brokers)

    def __enter__(self):
        with ExitStack() as starting:
            for broker in self.brokers:
                starting.enter_context(broker)
            eventually(lambda: len(self.brokers[0].administer(lambda admin: admin.describe_cluster())["brokers"]) == 3)
            self.push(starting.pop_all())
        return self

    def is_in_sync(self):
        topics = self.brokers[0].administer(lambda admin: admin.describe_topics())
        return all(len(each["isr"]) == 3 for topic in topics for each in topic["partitions"])
