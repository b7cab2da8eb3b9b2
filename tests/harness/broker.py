"""One Apache Kafka node in KRaft mode, on loopback."""

import subprocess
from contextlib import ExitStack
from functools import cache

from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import AdminClient

from churn_core.errors import UserError
from churn_core.progress import unwatched
from churn_io.settings import Settings
from churnwatch.up.processes import free_port, running
from churnwatch.up.programs import find_programs


def why_no_kafka():
    try:
        kafka_program()
    except UserError as error:
        return str(error)
    return None


@cache
def kafka_program():
    return find_programs(Settings(), unwatched)


class Broker:
    def __init__(self, folder, **properties):
        self.folder, self.port, controller = folder, free_port(), free_port()
        self.address = f"127.0.0.1:{self.port}"
        extra_listeners = properties.pop("extra_listeners", "")
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://127.0.0.1:{controller}{extra_listeners}",
            "advertised.listeners": f"PLAINTEXT://{self.address}{extra_listeners}",
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "log.dirs": folder / "log",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.backoff.ms": 500,
            "log.cleaner.dedupe.buffer.size": 8 * 2**20,
            "log.index.size.max.bytes": 2**20,
            **properties,
        }
        self.config = folder / "server.properties"
        self.config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        self._stack = ExitStack()

    def _java(self, *arguments):
        options = [
            "-Xmx1g",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        ]
        return [kafka_program().java, *options, "-cp", kafka_program().class_path, *map(str, arguments)]

    def __enter__(self):
        command = self._java("kafka.tools.StorageTool", "format", "-t", "Y2h1cm53YXRjaC10ZXN0cw", "-c", self.config)
        subprocess.run(command, check=True, capture_output=True)
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.child = self._stack.enter_context(
            running(self._java("kafka.Kafka", self.config), self.folder / "kafka.log")
        )
        self.child.await_port(self.port)
        self.admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0})
        self.admin.list_topics(timeout=60)

    def kill(self):
        self.admin = None
        self.child.process.kill()
        self._stack.close()

    def committed(self, group):
        (reply,) = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]).values()
        return {(p.topic, p.partition): p.offset for p in reply.result().topic_partitions}
