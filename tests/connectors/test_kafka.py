"""Against librdkafka's mock cluster, which runs in this process and speaks Kafka's protocol on loopback."""

import asyncio
import json
from collections import defaultdict

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from tailrace.connectors.kafka import client
from tailrace.errors import TailraceError
from tailrace.store.names import signature
from tests.connectors.support import as_lines, drain, numbered, without_epoch
from tests.support import eventually


class Cluster:
    def __init__(self):
        self.producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self.producer.list_topics(timeout=60).brokers.values()
        self.brokers = f"{broker.host}:{broker.port}"

    def topic(self, name="events"):
        return {"kafka": {"brokers": self.brokers, "topic": name}}

    def produce(self, values, partition=0, topic="events"):
        for value in values:
            self.producer.produce(topic, json.dumps(value) if isinstance(value, dict) else value, partition=partition)
        assert self.producer.flush(60) == 0

    def consume(self, topic="events"):
        consumer = Consumer({"bootstrap.servers": self.brokers, "group.id": "test", "log_level": 0})
        partitions = consumer.list_topics(topic, timeout=60).topics[topic].partitions
        places = [TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions]
        count = sum(consumer.get_watermark_offsets(place, timeout=60)[1] for place in places)
        consumer.assign(places)
        messages = consumer.consume(count, 60)
        consumer.close()
        return messages


@pytest.fixture
def cluster():
    return Cluster()


def test_messages_are_redacted(make_bucket, cluster):
    cluster.produce([{"card": 4111}])
    bucket = make_bucket(inputs=[cluster.topic()], redact={"field": "card"})
    bucket.run_once()
    assert bucket.stored("raw") == [{"card": "***"}]


def test_every_partition_is_read_once_and_the_next_run_goes_on_from_the_store(make_bucket, cluster):
    cluster.produce(numbered(3))
    cluster.produce(numbered(2, 3), partition=2)
    bucket = make_bucket(inputs=[cluster.topic() | {"source_field": "from"}])
    bucket.run_here()
    cluster.produce(numbered(1, 5))
    bucket.run_here()
    by_source = defaultdict(list)
    for record in bucket.stored():
        by_source[record["from"]].append(record["n"])
    assert by_source == {"kafka:events/0": [0, 1, 2, 5], "kafka:events/2": [3, 4]}


@pytest.mark.slow
def test_the_topic_is_the_signature_and_the_brokers_are_the_nodes_by_default(make_bucket, cluster, home):
    (home / "config.yaml").write_text(f"kafka:\n  brokers: {cluster.brokers}\n")
    cluster.produce(numbered(1), topic=signature("/logs"))
    bucket = make_bucket(inputs=[{"kafka": None}], outputs=[{"kafka": "copies"}])
    bucket.run_here()
    assert [json.loads(message.value()) for message in cluster.consume("copies")] == numbered(1)


@pytest.mark.slow
def test_kills_while_a_topic_is_followed_leave_each_message_stored_once(make_bucket, cluster):
    bucket = make_bucket(inputs=[cluster.topic()])
    for start in range(0, 9000, 3000):
        process = bucket.start()
        cluster.produce(numbered(1000, start))
        eventually(lambda start=start: len(bucket.stored()) > start)
        cluster.produce(numbered(2000, start + 1000))
        process.kill()
        process.wait()
    bucket.run_here()
    assert bucket.stored() == numbered(9000)


@pytest.mark.slow
def test_a_quiet_topic_is_followed_until_an_orderly_stop(make_bucket, cluster):
    bucket = make_bucket(inputs=[cluster.topic()], outputs=[cluster.topic("copies")])
    cluster.produce([b"a"])
    process = bucket.start()
    bucket.wait_for("a")
    cluster.produce([b"b"], partition=1)
    bucket.wait_for("b")
    process.terminate()
    assert process.wait(60) == 0


@pytest.mark.slow
def test_no_record_spans_two_messages_and_a_reject_names_its_offset(make_bucket, cluster):
    values = [b'{"a":1}\n', None, b"[", b'{"a":', b'{\n "a": 2\n}', b'[{"a":3},{"a":4}]', b"boom\n  at A", b"caf\xe9"]
    cluster.produce(values)
    bucket = make_bucket(inputs=[cluster.topic()])
    bucket.run_here()
    texts = [{"message": text} for text in ("[", "boom\n  at A", "caf\ufffd")]
    assert bucket.stored() == [{"a": 1}, texts[0], {"a": 2}, {"a": 3}, {"a": 4}, *texts[1:]]
    assert [(reject["source"], reject["line"]) for reject in bucket.stored("rejects")] == [("kafka:events/0", 3)]


@pytest.mark.slow
def test_messages_that_kafka_removed_unread_are_counted_in_the_log(make_bucket, cluster):
    bucket = make_bucket(inputs=[cluster.topic()])
    cluster.produce(numbered(1))
    bucket.run_here()
    for number in range(1, 21):  # the mock keeps 5 MB of a partition
        cluster.produce([{"n": number, "padding": "x" * 500_000}])
    warning = bucket.run_once().stderr
    kept = [record["n"] for record in bucket.stored()]
    assert kept == [0, *range(kept[1], 21)]
    assert f"Kafka removed {kept[1] - 1} messages before they were read" in warning


@pytest.mark.slow
def test_records_without_a_key_are_produced_in_order_with_their_ids(make_bucket, tailrace, cluster):
    tailrace.write("in.log", as_lines(numbered(12_000)))
    bucket = make_bucket(inputs=[{"file": "in.log"}], outputs=[cluster.topic()])
    bucket.run_here()
    bucket.run_here()
    messages = cluster.consume()
    assert [json.loads(message.value()) for message in messages] == numbered(12_000)
    assert [(name, without_epoch(value.decode())) for name, value in messages[-1].headers()] == [
        ("tailrace-id", "/logs@11999")
    ]


def test_records_with_one_key_share_a_partition(make_bucket, cluster):
    drain(make_bucket(outputs=[cluster.topic() | {"key": "user"}]), [{"user": f"u{n % 20}"} for n in range(100)])
    places = {(message.key(), message.partition()) for message in cluster.consume()}
    assert sorted(key for key, _ in places) == sorted(b"u%d" % n for n in range(20))
    assert len({partition for _, partition in places}) > 1


def test_a_record_too_large_for_kafka_is_rejected_and_blocks_nothing(make_bucket, cluster):
    bucket = make_bucket(outputs=[cluster.topic()])
    drain(bucket, [{"n": 0}, {"large": "x" * 2_000_000}, {"n": 1}])
    assert [json.loads(message.value()) for message in cluster.consume()] == numbered(2)
    assert [without_epoch(reject["cause"])[:20] for reject in bucket.stored("rejects")] == ["/logs@1 was refused:"]


@pytest.mark.slow
def test_brokers_that_are_down_lose_nothing_and_stay_secret(
    make_bucket, cluster, dead_address, quick_retries, monkeypatch, capfd
):
    async def read_once():
        async with bucket.opened() as (settings, context):
            topic = settings.inputs[0].create_input(context)
            await topic.open()
            await topic.run(once=True)

    brokers = {"brokers": "${ENV.BROKERS}"}
    bucket = make_bucket(inputs=[{"kafka": brokers}], outputs=[{"kafka": brokers | {"topic": "events"}}])
    with monkeypatch.context() as outage:
        outage.setattr(client, "REQUEST_TIMEOUT_S", 0.2)
        outage.setenv("BROKERS", dead_address)
        for attempt in (lambda: drain(bucket, numbered(2)), lambda: asyncio.run(read_once())):
            with pytest.raises(TailraceError, match=r"^kafka .*The next run goes on from here"):
                attempt()
    assert "Connection refused" in str(bucket.messages("log"))
    assert dead_address.split(":")[1] not in str(bucket.messages("log")) + capfd.readouterr().err
    monkeypatch.setenv("BROKERS", cluster.brokers)
    drain(bucket)
    assert [json.loads(message.value()) for message in cluster.consume()] == numbered(2)
