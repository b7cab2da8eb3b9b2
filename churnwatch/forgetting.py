"""`forget`: erases one customer from every place that holds them. A failure in one place does not stop the rest."""

import asyncio
from collections.abc import Callable, Mapping

from aiokafka.errors import KafkaError

from churn_core.errors import UserError
from churn_io import kafka
from churn_io.clock import wall_clock
from churn_io.customers import erasure
from churn_io.customers.opening import open_store
from churn_io.customers.transaction import LiveModel
from churn_io.settings import Settings
from churn_io.store.keys import digest_of
from churn_io.tombstones import Tombstone, publish_tombstones
from stream_app.delivery.database import FILE, Erasures, open_database
from trainer.history.archive import Archive

KAFKA_SECONDS = 15


def forget_everywhere(settings: Settings, customer: str, say: Callable[[str], None]) -> None:
    store = open_store(settings)
    archive = Archive(settings)
    ids = erasure.all_ids_of(store, [customer])
    # The archive may know of an alias that no worker has read yet.
    groups = archive.identities().groups if archive.folder.is_dir() else {}
    ids = erasure.all_ids_of(store, [*ids, *(other for each in ids if each in groups for other in groups[each].ids)])
    known = erasure.forget(LiveModel(store, settings), *ids)
    say("Erased from Redis." if known else "Redis had no such customer. Any past events under this id will be refused.")
    if len(ids) > 1:
        say(f"That takes in all their ids: {', '.join(ids)}.")
    tombstones = erasure.tombstones_in(store)
    theirs = {digest: tombstones[digest] for digest in (digest_of(settings.group, each.encode()) for each in ids)}

    if (settings.data_dir / FILE).exists():
        try:
            with open_database(settings.data_dir) as database:
                dropped = Erasures(database, settings.group).add(tombstones, wall_clock())
            say(f"Dropped {dropped:,} alerts from the delivery queue.")
        except UserError as error:
            say(f"The delivery queue may still hold their alerts. {error}")

    try:
        asyncio.run(asyncio.wait_for(_publish(settings, theirs), KAFKA_SECONDS))
        say("Any `deliver`, here or elsewhere, drops their alerts, even those that it has yet to read.")
    except (UserError, KafkaError, TimeoutError) as error:
        say(
            f"Could not write to topic {settings.erasures_topic}, which tells a `deliver` elsewhere. A running trainer "
            f"does so within a minute; with none, run this again. {str(error) or 'Kafka did not answer.'}"
        )

    if archive.folder.is_dir():
        say(f"Removed {archive.erase(tombstones):,} rows from the archive.")
    else:
        say(f"There is no archive in {settings.data_dir}. A running trainer erases them from its own within a minute.")
    say("Their messages stay in Kafka until its retention removes them.")


async def _publish(settings: Settings, tombstones: Mapping[str, Tombstone]) -> None:
    async with kafka.Topics.open(settings) as topics:
        # The rest of `forget` works without Kafka, so the user may have left its settings pointing at another broker.
        if not await topics.partitions([settings.alerts_topic]):
            raise UserError(f"Kafka at {settings.kafka_brokers} has no topic {settings.alerts_topic}.")
        await publish_tombstones(settings, topics, tombstones)
