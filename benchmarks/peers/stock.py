"""A Faust app as its documentation teaches, for the peers that are built on one."""

import asyncio
import logging
import os
from collections.abc import Callable
from typing import Any

import faust

from benchmarks.peers.meter import BATCH
from churn_io.settings import Settings


def run_agent(settings: Settings, agent: Callable[..., Any], serializer: str) -> None:
    async def serve() -> None:
        app = faust.App(
            settings.group,
            broker=f"kafka://{settings.kafka_brokers}",
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_buffer_maxsize=2 * int(os.environ[BATCH]),
            loop=asyncio.get_running_loop(),
        )
        app.agent(app.topic(*settings.source_topics, value_serializer=serializer), name="score")(agent)
        app.finalize()
        await app.start()
        await app.wait_until_stopped()

    logging.basicConfig(level=logging.ERROR)
    asyncio.run(serve())
