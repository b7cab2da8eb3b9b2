import random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from churn_core.events.rows import CANCEL, INTERACTION, ORDER, TRAIT
from churn_core.events.window import MAX_INTERACTIONS, MAX_ORDERS, Windows
from tests.harness.events import day, event, log_of

TYPES = ["order", "refund", "signup", "cancel", "profile", *(f"view{n}" for n in range(12))]

# Bursts reach every cap with few draws. Ids and instants are scarce, so that they collide.
bursts = st.lists(
    st.tuples(
        st.sampled_from(["order", "order", "view0", "profile", None]),
        st.integers(0, 400),
        st.integers(0, 5),
        st.sampled_from([1, 3, 40, 600]),
    ),
    min_size=1,
    max_size=7,
)


def events_of(bursts, rng):
    return [
        event(
            "c", first + rng.randint(0, 40 * days + 20) / 40, kind or rng.choice(TYPES), event_id=rng.randint(0, 5000),
            amount=rng.randint(1, 2), traits={f"t{rng.randint(0, 90)}": rng.randint(0, 3)},
        )
        for kind, first, days, count in bursts
        for _ in range(count)
    ]  # fmt: skip


def counted(events):
    return Windows.of(log_of(events)).counted(0)


@given(bursts, st.integers(0, 2**32))
def test_a_window_depends_only_on_the_set_of_events(bursts, seed):
    rng = random.Random(seed)
    events = events_of(bursts, rng)
    arrivals = events + rng.choices(events, k=len(events) // 3)
    rng.shuffle(arrivals)
    streamed, size = Windows.empty(1), rng.choice([7, 100, 1000])
    for start in range(0, len(arrivals), size):
        streamed, _ = streamed.merge(log_of(arrivals[start : start + size]))
    whole = Windows.of(log_of(events))
    assert streamed.rows.tolist() == whole.rows.tolist()
    assert streamed.pins["joined"] == whole.pins["joined"]


def test_the_earliest_copy_of_an_id_wins():
    rows = counted([event("c", 9, event_id="x", amount=2), event("c", 5, event_id="x", amount=1)])
    assert rows[["time", "amount"]].tolist() == [(day(5), 1.0)]


def test_a_day_keeps_its_first_sixteen_interactions_of_each_type():
    rows = counted([event("c", n / 100, kind) for n in range(50) for kind in ("view", "search")])
    assert (len(rows), rows["time"].max()) == (32, day(0.15))


def test_the_caps_evict_whole_oldest_days_and_keep_what_is_pinned():
    pinned = [event("c", 0, "profile", traits={"plan": "gold"}), event("c", 0.5, "cancel")]
    busy = [event("c", n / 10, kind) for n in range(5000) for kind in ("order", "view")]
    windows = Windows.of(log_of(pinned + busy))
    kinds = np.bincount(windows.rows["kind"])
    assert (kinds[ORDER], kinds[INTERACTION]) == (MAX_ORDERS // 10 * 10, MAX_INTERACTIONS // 10 * 10)
    assert (kinds[CANCEL], kinds[TRAIT], windows.pins["joined"][0]) == (1, 1, day(0))


def test_a_visitors_expiry_changes_nothing_that_the_model_sees():
    return_visit = [event("c", 200, "view"), event("c", 201)]
    assert counted([event("c", 1, "view"), *return_visit]).tolist() == counted(return_visit).tolist()
    assert len(counted([event("c", 150, "view"), *return_visit])) == 3
