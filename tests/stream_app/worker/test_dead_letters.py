import json
import os

from confluent_kafka.admin import NewTopic

from churn_core.events.message import FUTURE_TOLERANCE
from churn_io.clock import wall_clock
from tests.harness.events import event, till
from tests.harness.installation import wait_for

GOOD = event("ann", 1)
BAD = [
    (b'{"customer_id": "ann", ', "bad_json"),
    (b"\xff\xfe\x00", "bad_json"),
    (b'{"x":' + b"[" * 100_000, "bad_json"),
    (None, "tombstone"),
    (json.dumps({**GOOD, "customer_id": " "}).encode(), "missing_id"),
    (json.dumps({**GOOD, "timestamp": "yesterday"}).encode(), "bad_timestamp"),
    (json.dumps({**GOOD, "timestamp": "2999-01-01"}).encode(), "future_timestamp"),
    (json.dumps({**GOOD, "amount": float("nan")}).encode(), "bad_number"),
    (json.dumps({**GOOD, "quantity": float("inf")}).encode(), "bad_number"),
    (json.dumps({**GOOD, "note": "x" * 1_048_300}).encode(), "oversized"),
]


def send_raw(site, values):
    producer = site.new_producer(**{"message.max.bytes": 2_000_000, "batch.num.messages": 1})
    for value in values:
        producer.produce(site.settings.orders_topic, value, partition=0)
    assert producer.flush(30) == 0


def test_each_bad_message_becomes_a_dead_letter_with_its_bytes_and_the_stream_goes_on(site, model_dir):
    site.publish(model_dir)
    worker = site.worker()
    send_raw(site, [value for value, _ in BAD])
    site.send([GOOD, *till(1, 3)], partition=0)
    site.settle()

    letters = {int(dict(m.headers())["offset"]): m for m in site.messages(site.settings.dead_letter_topic)}
    assert [(letters[n].value(), dict(letters[n].headers())["reason"].decode()) for n in sorted(letters)] == BAD
    assert dict(letters[0].headers())["topic"].decode() == site.settings.orders_topic
    assert site.status().customers == 2
    assert worker.metric("churnwatch_dead_letters_total", reason="bad_number") == 2


def test_a_message_too_large_for_the_dead_letter_topic_is_cut_short_and_says_so(site):
    small = NewTopic(site.settings.dead_letter_topic, 1, 1, config={"max.message.bytes": "100000"})
    site.broker.admin.create_topics([small])[small.topic].result()
    site.worker()
    send_raw(site, [huge := os.urandom(500_000)])
    site.settle()
    (letter,) = site.messages(small.topic)
    assert huge.startswith(letter.value())
    assert dict(letter.headers())["truncated"] == b"true"


def test_dead_letters_are_listed_by_reason_and_sent_again_once_they_can_be_read(site):
    site.worker()
    # Just over a day ahead, so that it is refused now and readable some seconds later.
    early = {"customer_id": "ann", "timestamp": wall_clock() + FUTURE_TOLERANCE + 5000}
    send_raw(site, [json.dumps(early), b"{oops"])
    site.settle()

    def tallies(*flags):
        return json.loads(site.run("dead-letters", "--json", *flags).stdout)

    wait_for(lambda: tallies()["future_timestamp"]["readable_now"], "its time to come")
    assert {reason: tally["count"] for reason, tally in tallies("--resend").items()} == {
        "future_timestamp": 1,
        "bad_json": 1,
    }
    site.settle()
    assert site.status().customers == 1
    assert list(tallies("--reason", "bad_json", "--export", "broken.jsonl")) == ["bad_json"]
    assert (site.folder / "broken.jsonl").read_text() == "{oops\n"
