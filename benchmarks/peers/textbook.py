"""The textbook Faust agent: GET, one torch step and SET for each event."""

from pathlib import Path
from typing import Any

from redis.asyncio import Redis

from benchmarks.peers.meter import Meter
from benchmarks.peers.one_step import OneStep
from benchmarks.peers.stock import run_agent
from churn_io.settings import load_settings

settings = load_settings()
meter = Meter()
step = OneStep(Path("model"))


async def score(events: Any) -> None:
    redis = Redis.from_url(settings.redis_url.get_secret_value())
    async for event in events:
        key = f"{settings.group}:{event['customer_id']}"
        state, _ = step(await redis.get(key), event)
        await redis.set(key, state)
        meter.add(1)


run_agent(settings, score, "json")
