"""A synthetic shop with skewed activity: a history, and the stream that follows it."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np

from churn_core.events.log import EventLog, LogBuilder
from churn_core.events.message import Message
from churn_core.times import DAY, format_iso, parse_iso
from churn_io.clock import wall_clock
from churnwatch.demo.journey import read_journey
from churnwatch.sending import Outgoing

ZIPF = 0.8
TYPES = {"order": 0.3, "page_view": 0.45, "search": 0.15, "add_to_cart": 0.1}
DUPLICATES, LATE = 0.01, 0.03
HISTORY_DAYS, HORIZON_DAYS = 60, 14
STREAM_START = parse_iso("2025-06-01")


@dataclass(frozen=True)
class Workload:
    history: EventLog
    stream: list[Outgoing]
    horizon_days: int = HORIZON_DAYS


def messages(customers: int, count: int, start: int, length: int, seed: int) -> Iterator[tuple[int, Message]]:
    rng = np.random.default_rng(seed)
    weights = np.arange(1, customers + 1) ** -ZIPF
    who = rng.choice(customers, count, p=weights / weights.sum())
    times = start + np.sort(rng.integers(0, length, count))
    types, amounts = rng.choice(len(TYPES), count, p=list(TYPES.values())), rng.gamma(3, 15, count).round(2)
    names = list(TYPES)
    for number in range(count):
        at, kind = int(times[number]), names[types[number]]
        basket = (float(amounts[number]), 1.0 + number % 4) if kind == "order" else (None, None)
        yield at, Message(f"customer-{who[number]:07}", at, kind, f"event-{seed}-{number:09}", *basket)


def synthetic(customers: int, events: int, history_each: int = 20) -> Workload:
    """Everyone has ordered once. Beyond that, the stream keeps the pace and the skew of the history."""
    length, builder = HISTORY_DAYS * DAY, LogBuilder(wall_clock())
    first_orders = np.random.default_rng(0).integers(STREAM_START - length, STREAM_START, customers)
    for number, at in enumerate(first_orders.tolist()):
        builder.add(Message(f"customer-{number:07}", at, "order", f"first-{number}", 40.0, 1.0))
    past = customers * (history_each - 1)
    for _, message in messages(customers, past, STREAM_START - length, length, seed=1):
        builder.add(message)

    stream = []
    for at, message in messages(customers, events, STREAM_START, length * events // past, seed=2):
        value = msgspec.json.encode(msgspec.structs.replace(message, timestamp=format_iso(at)))
        stream.append(Outgoing(at, message.type == "order", str(message.customer_id).encode(), value))
    return Workload(builder.build(), disorder(stream))


def disorder(stream: list[Outgoing]) -> list[Outgoing]:
    """Repeat some events, and hold some back by up to six hours."""
    rng = np.random.default_rng(3)
    repeats = [stream[index] for index in rng.choice(len(stream), int(DUPLICATES * len(stream)))]
    delayed = np.append(rng.random(len(stream)) < LATE, np.ones(len(repeats), np.bool_))
    events = stream + repeats
    arrivals = np.array([event.at for event in events]) + delayed * rng.integers(0, DAY // 4, len(events))
    return [events[index] for index in np.argsort(arrivals, kind="stable")]


def real_journey() -> Workload:
    """The first half of the grocer's year is the history, and the second half the stream."""
    log, queue = read_journey()
    split = parse_iso("2017-07-01")
    return Workload(log.before(split), disorder([e for e in queue.in_order() if e.at >= split]))
