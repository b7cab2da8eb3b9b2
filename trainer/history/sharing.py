"""Keeps the archive's tombstones and those on the erasures topic alike."""

import asyncio
import logging

from churn_core.errors import UserError
from churn_io import kafka
from churn_io.settings import Settings
from churn_io.tombstones import newer, publish_tombstones, read_tombstones
from trainer.history.archive import Archive

log = logging.getLogger(__name__)


async def share_tombstones(archive: Archive, topics: kafka.Topics, settings: Settings) -> None:
    """`forget` may have reached only one of the two, and Redis may have gone back to before it."""
    ours, published = archive.tombstones().entries, {}
    try:
        published = await read_tombstones(settings, topics)
        await publish_tombstones(settings, topics, newer(ours, published))
    except kafka.KafkaUnreachable:
        raise
    except UserError as error:
        log.warning("Cannot use topic %s, which tells `deliver` who is forgotten: %s", settings.erasures_topic, error)
    await asyncio.to_thread(archive.erase, published)
