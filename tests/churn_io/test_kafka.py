import asyncio

from aiokafka import TopicPartition

from churn_io import kafka


def produce(site, *values, producer=None):
    producer = site.producer if producer is None else producer
    for value in values:
        producer.produce(site.settings.orders_topic, value, partition=0)
    assert producer.flush(30) == 0


def values_in(batches):
    return b"".join(record.value for batch in batches for record in batch.records)


def test_reading_stops_exactly_at_the_end_and_the_next_read_goes_on_from_there(site):
    site.create_topics()
    produce(site, b"a", b"b", b"c", b"d", b"e")
    partition = TopicPartition(site.settings.orders_topic, 0)

    async def read():
        async with kafka.started(kafka.new_consumer(site.settings), site.settings) as consumer:
            consumer.assign([partition])
            return [
                values_in([batch async for batch in kafka.batches(consumer, {partition: end})]) for end in (2, 2, 5)
            ]

    assert asyncio.run(read()) == [b"ab", b"", b"cde"]


def test_reading_passes_an_aborted_transaction_at_the_end_of_a_partition(site):
    site.create_topics()
    produce(site, b"a", b"b")
    producer = site.new_producer(**{"transactional.id": site.settings.group})
    producer.init_transactions()
    producer.begin_transaction()
    produce(site, b"x", producer=producer)
    producer.abort_transaction()
    partition = site.settings.orders_topic, 0

    async def read():
        return [batch async for batch in kafka.read_between(site.settings, {partition: 1}, {partition: 4})]

    batches = asyncio.run(read())
    assert (values_in(batches), batches[-1].caught_up) == (b"b", True)


def test_following_says_when_it_has_read_the_backlog_and_then_gives_what_comes_later(site):
    site.create_topics()
    produce(site, b"a", b"b")

    async def follow():
        seen = []
        async with kafka.following(site.settings, site.settings.orders_topic) as (_, batches):
            while not (seen and seen[-1].caught_up):
                seen.append(await anext(batches))
            backlog = values_in(seen)
            produce(site, b"c")
            while values_in(seen) == backlog:
                seen.append(await anext(batches))
        return backlog, values_in(seen)

    assert asyncio.run(follow()) == (b"ab", b"abc")
