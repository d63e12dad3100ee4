"""Runs a real Kafka broker on loopback, with a second port that takes TLS and SCRAM."""

import subprocess
from pathlib import Path

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, Producer
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewPartitions,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from harness import DEADLINE_SECONDS, PEERS, Server, wait_for

SCRIPT = Path(__file__).parent / "kafka/broker"


class Broker(Server):
    PORTS = ("plain", "secure", "controller")

    def start(self):
        """May be called again after `kill`."""
        self.certificate, key = self.directory / "certificate.pem", self.directory / "key.pem"
        store = self.directory / "store.pem"
        if not store.exists():
            request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=broker"
            names = ["-addext", "subjectAltName=IP:127.0.0.1"]
            files = ["-keyout", key, "-out", self.certificate]
            command = ["openssl", *request.split(), *names, *files]
            subprocess.run(command, check=True, capture_output=True)
            store.write_text(key.read_text() + self.certificate.read_text())
        plain, secure, controller = (self.address[port] for port in self.PORTS)
        settings = [
            f"listeners=PLAINTEXT://{plain},SASL_SSL://{secure},CONTROLLER://{controller}",
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
            "sasl.enabled.mechanisms=SCRAM-SHA-512",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config="
            "org.apache.kafka.common.security.scram.ScramLoginModule required;",
            "ssl.keystore.type=PEM",
            f"ssl.keystore.location={store}",
            "auto.create.topics.enable=false",
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found=true",
            "super.users=User:ANONYMOUS",
        ]
        with open(self.directory / "log", "ab") as log:
            command = [SCRIPT, PEERS / "kafka", plain, controller, *settings]
            self.process = subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)
        wait_for(self._listens, "the broker to listen")
        self._client = {"bootstrap.servers": plain, "enable.metrics.push": False, "log_level": 0}
        self.admin = AdminClient(self._client)
        wait_for(lambda: self.admin.list_topics(timeout=DEADLINE_SECONDS).brokers, "the broker")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def create(self, max_message_bytes=10_000_000, **partitions):
        """The default limit is the one that the recipe asks for."""
        config = {"max.message.bytes": str(max_message_bytes)}
        topics = [NewTopic(name, count, 1, config=config) for name, count in partitions.items()]
        for created in self.admin.create_topics(topics).values():
            created.result()

    def allow_only_reading(self, topic):
        """Applies to the user `evalcol`, who signs in at the secure port."""
        read = AclBinding(
            ResourceType.TOPIC,
            topic,
            ResourcePatternType.LITERAL,
            "User:evalcol",
            "*",
            AclOperation.READ,
            AclPermissionType.ALLOW,
        )
        self.admin.create_acls([read])[read].result()

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        self._wait_for_partitions(topic, 0)

    def grow(self, topic, partitions):
        self.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
        self._wait_for_partitions(topic, partitions)

    def _wait_for_partitions(self, topic, partitions):
        """The controller answers before the broker knows."""

        def count():
            found = self.admin.list_topics(timeout=DEADLINE_SECONDS).topics.get(topic)
            return len(found.partitions) if found else 0

        wait_for(lambda: count() == partitions, f"{partitions} partitions")

    def write(self, topic, records, **settings):
        """Each record is the keywords of `Producer.produce`."""
        producer = Producer(self._client | settings)
        if is_transaction := "transactional.id" in settings:
            producer.init_transactions(DEADLINE_SECONDS)
            producer.begin_transaction()
        for record in records:
            producer.produce(topic, **record)
        if is_transaction:
            producer.commit_transaction(DEADLINE_SECONDS)
        assert producer.flush(DEADLINE_SECONDS) == 0

    def committed(self, group, topic):
        """The sum of a group's offsets in a topic, or None while the broker cannot say."""
        answers = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        try:
            partitions = answers[group].result().topic_partitions
        except KafkaException:
            return None
        return sum(partition.offset for partition in partitions if partition.topic == topic)
