import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from churn_core.arrays import bounds_of
from churn_core.events.rows import ROW, type_code
from churn_core.events.window import Windows
from churn_io.customers.packing import pack_rows, unpack_rows
from churn_io.customers.transaction import read
from churn_io.store.connection import StateLost
from churn_io.store.offsets import Consumed
from churnwatch.up.processes import free_port
from tests.harness.events import event, regular, when
from tests.harness.monitor import Monitor
from tests.harness.redis_server import private_redis

NUMBERS = st.one_of(st.integers(0, 300), st.floats(allow_nan=False, allow_infinity=False, width=32))
LINKS = st.just((0, 0, 0, 0)) | st.tuples(
    st.integers(0, 2**64 - 1), st.integers(0, 2**32 - 1), st.integers(-3660, 120), st.integers(0, 3)
).filter(lambda links: any(links[:2]))
ROWS = st.tuples(
    *(st.integers(1, 2**46 - 1), st.integers(0, 2**64 - 1), st.sampled_from([type_code("order"), 0, 2**32 - 1])),
    *(NUMBERS, NUMBERS, st.integers(0, 6), st.booleans()),
).flatmap(
    lambda plain: st.tuples(LINKS, st.integers(-1, 2**47), NUMBERS, st.integers(0, 2**32 - 1)).map(
        lambda more: (*plain, *more[0], *more[1:])
    )
)


@pytest.fixture
def monitor(settings, model, tmp_path):
    """With a Redis of its own, whose counters no other test moves."""
    with private_redis(tmp_path, port := free_port()):
        yield Monitor(type(settings)(redis_url=f"redis://127.0.0.1:{port}"), model)


@given(st.lists(st.lists(ROWS, max_size=4), max_size=4))
def test_rows_come_back_as_they_were_packed(windows):
    rows, bounds = np.array([row for window in windows for row in window], ROW), bounds_of([*map(len, windows)])
    again = unpack_rows(pack_rows(Windows(rows, bounds, bounds[1:])), bounds[1:])
    assert (again.rows.tolist(), again.bounds.tolist()) == (rows.tolist(), bounds.tolist())


def test_an_event_for_a_long_window_touches_one_shard_and_sends_no_more_than_a_head(monitor):
    history, client = regular("ann", 600, every=1, orders=500), monitor.store.redis.client
    monitor.set(clock=when(history[-1]))
    monitor.ingest(history)
    monitor.tick(602)
    monitor.ingest([event("ann", 602)], Consumed({("orders", 0): (0, 1)}))
    client.config_resetstat()
    for number in range(1, 31):
        monitor.ingest([event("ann", 602 + number / 20)], Consumed({("orders", 0): (number, number + 1)}))
    stats = client.info("stats")
    assert stats["total_net_input_bytes"] / 30 < 2500
    assert stats["total_commands_processed"] / 30 < 25
    assert monitor.window_lengths("ann") == [531]


def test_a_window_that_is_rewritten_under_a_reader_is_read_again_and_leaves_no_old_chunks(monitor):
    monitor.ingest(regular("ann", 400, orders=60))
    late, client = [event("ann", 300.5)], monitor.store.redis.client

    def look(customers):
        if late:
            monitor.ingest([late.pop()])
        return customers.windows(np.array([0])).lengths.tolist()

    assert read(monitor.store, ["ann"], monitor.context, look) == [61]
    assert sum(client.hlen(keys.logs) for keys in monitor.store.keys.shards) == 1


def test_a_log_that_redis_has_lost_is_not_taken_for_a_short_history(monitor):
    monitor.ingest(regular("ann", 400, orders=60))
    monitor.store.redis.client.delete(*(keys.logs for keys in monitor.store.keys.shards))
    with pytest.raises(StateLost):
        monitor.window_lengths("ann")
    with pytest.raises(StateLost):
        monitor.ingest([event("ann", 401)])


def test_a_shard_that_went_back_alone_says_from_where_to_read_again(monitor):
    client, store = monitor.store.redis.client, monitor.store
    monitor.ingest([event("ann", 1)], Consumed({("orders", 0): (0, 5)}))
    (keys,) = [keys for keys in store.keys.shards if client.exists(keys.heads)]
    saved = {key: client.dump(key) for key in (keys.meta, keys.heads)}
    monitor.ingest([event("ann", 2)], Consumed({("orders", 0): (5, 9)}))
    assert store.offsets.read().lost_by(store.customers.audit()[0]) == {}
    for key, value in saved.items():
        client.restore(key, 0, value, replace=True)
    assert store.offsets.read().lost_by(store.customers.audit()[0]) == {("orders", 0): 5}
    assert store.customers.lost_writes
