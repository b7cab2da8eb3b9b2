import numpy as np
import pytest
import torch

from churn_core.errors import UserError
from churn_core.events.window import Windows
from churn_core.model import features, scoring
from churn_core.model.bundle import CARD_FILE, WEIGHTS_FILE, Bundle
from churn_core.model.card import Architecture, Card, Vocabulary
from churn_core.model.devices import upload
from churn_core.model.scoring import Model
from churn_core.model.snapshot import Snapshot
from tests.harness.events import day, event, log_of, shop

ARCHITECTURES = [
    Architecture(),
    Architecture("lstm", layers=2),
    Architecture("tanh", units=8, layers=3),
    Architecture("lstm", attention=False, running_features=False),
]


def untrained(architecture):
    torch.manual_seed(0)
    vocabulary = Vocabulary(["order", "page_view", "refund"])
    return Model(Card(churn="inactivity", horizon_days=16, architecture=architecture, vocabulary=vocabulary))


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=lambda shape: shape.label)
def test_stepping_one_event_at_a_time_equals_the_training_form(architecture):
    model, events = untrained(architecture), [e for e in shop(5) if e["customer_id"] == "c1"]
    windows, state = Windows.empty(1), model.blank(1)
    for one in events:
        windows, done = windows.merge(log_of([one]))
        state = model.advance(state, windows, done)

    trace = model.features.advance(model.features.blank(1), windows, np.zeros(1, np.int64))
    inputs = model.network.inputs(*(torch.from_numpy(column[trace.types >= 0]) for column in trace))
    memory, _ = model.network.unroll(inputs[:, None], torch.zeros(1, model.network.carry_width))
    assert len(inputs) > 3
    stepped = model.network.recall(torch.from_numpy(state[:, model.features.width :]))
    assert stepped.numpy() == pytest.approx(memory[-1].detach().numpy(), abs=1e-5)


def test_a_customers_risk_does_not_depend_on_who_is_scored_beside_them(model, monkeypatch):
    log = log_of(shop(80, seed=5))
    together = Snapshot.at(model, log, day(200)).risk(day(200))
    monkeypatch.setattr(scoring, "ROWS_AT_ONCE", 20)
    assert Snapshot.at(model, log, day(200)).risk(day(200)) == pytest.approx(together, abs=1e-5)


def test_running_features_match_their_definitions():
    events = [
        event("c", 0, amount=10),
        event("c", 0.5, amount=5),
        event("c", 2, amount=20),
        event("c", 10, amount=1),
        event("c", 12, "refund", amount=6),
    ]
    sums = untrained(Architecture()).states_of(Windows.of(log_of(events)))[0]
    assert sums[[features.SINCE_EVENT, features.SINCE_ORDER, features.TENURE]].tolist() == [0, 2, 12]
    assert sums[[features.ORDERS, features.ORDER_DAYS, features.SPEND]].tolist() == [4, 3, 30]
    assert sums[features.GAP_MEAN] == pytest.approx(np.log([2, 8]).mean())
    assert sums[features.GAP_VARIANCE] == pytest.approx(np.log([2, 8]).var())
    assert sums[features.RECENT_ORDER_DAYS + 1] == pytest.approx(np.exp(-np.array([12, 10, 2]) / 8).sum())


def test_oddities_get_a_risk_like_anyone_else(model):
    events = [event("once", 5), event("twin", 5, event_id="a"), event("twin", 5, event_id="b")]
    events += [event("whale", n / 100, amount=1e12) for n in range(5000)]
    events += [event("free", 5, amount=None), event("novel", 5), event("novel", 6, "hologram")]
    log = log_of(events)
    risk = dict(zip(log.customers, Snapshot.at(model, log, day(50)).risk(day(50)), strict=True))
    assert all(0 <= value <= 1 for value in risk.values())
    assert risk["novel"] == pytest.approx(risk["once"], abs=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_gives_the_risks_of_the_cpu(model, model_dir):
    log = log_of(shop(200, seed=6))
    on_cuda = Snapshot.at(Bundle.read(model_dir).load("cuda"), log, day(200)).risk(day(200))
    assert on_cuda == pytest.approx(Snapshot.at(model, log, day(200)).risk(day(200)), abs=1e-4)


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        (WEIGHTS_FILE, lambda data: data[:-1], "weights .* are damaged"),
        (CARD_FILE, lambda data: data[:40], "model.json is damaged"),
        (CARD_FILE, lambda data: data.replace(b'"format": 1', b'"format": 99'), "newer churnwatch"),
        (CARD_FILE, lambda data: data.replace(b'"units": 32', b'"units": 16'), "do not fit"),
    ],
)
def test_a_damaged_bundle_is_refused(model_dir, tmp_path, file, damage, message):
    Bundle.read(model_dir).write(tmp_path)
    (tmp_path / file).write_bytes(damage((tmp_path / file).read_bytes()))
    with pytest.raises(UserError, match=message):
        Bundle.read(tmp_path).load()


def test_arrays_sent_in_one_transfer_arrive_as_they_were():
    arrays = [np.arange(3, dtype=np.float32), np.arange(10).reshape(2, 5)[:, 1:], np.ones((1, 3), np.float32)]
    assert [each.tolist() for each in upload(arrays, torch.device("cpu"))] == [each.tolist() for each in arrays]
