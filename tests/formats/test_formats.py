"""What a release stored must open whole in every later one.

Each folder here was written by `python -m tests.formats.record FOLDER`, and is never written again.
"""

import json
import shutil
from pathlib import Path

import pytest

from churn_core.model.bundle import Bundle
from churn_core.model.snapshot import Snapshot
from churn_io.monitor.live import LiveModel
from churn_io.settings import Settings
from churn_io.store import Store
from churnwatch.demo.processes import free_port, private_redis
from churnwatch.score_table import stored_scores
from stream_app.delivery.queue import Queue, connect
from tests.harness.events import event
from tests.harness.monitor import Monitor
from trainer.history.archive import Archive
from trainer.history.checkpoint import Checkpoints

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    with private_redis(tmp_path, port := free_port()):
        settings = Settings(redis_url=f"redis://127.0.0.1:{port}", data_dir=tmp_path / "data")
        yield settings, json.loads((tmp_path / "expected.json").read_text())


def test_there_is_a_release_to_open():
    assert RELEASES


def test_redis_state_gives_the_same_risks_and_takes_new_events(release):
    settings, expected = release
    store = Store(settings)
    scores = stored_scores(store, settings, None, at_risk=False)
    assert {score.customer_id: score.risk for score in scores} == pytest.approx(expected["risks"], abs=1e-4)
    assert list(store.customers.by_value()) == expected["at_risk"]

    monitor = Monitor(settings, None)
    monitor.context = LiveModel(store, settings).context()
    monitor.ingest([event(expected["alerted"], 120), event("forgotten", 50)])
    assert [(alert.subject, alert.data.alert_id) for alert in monitor.alerts] == [
        (expected["alerted"], expected["alert_id"])
    ]
    assert not monitor.records(["forgotten"]).exists


def test_the_archive_the_bundle_and_the_delivery_queue_open(release):
    settings, expected = release
    control, archive = Checkpoints(settings.data_dir).checkpoint().control, Archive(settings)
    log, model = archive.events(), Bundle.read(settings.data_dir / "models" / control.live).load()
    snapshot = Snapshot.at(model, log, control.clock)
    assert dict(zip(log.customers, snapshot.risk(control.clock), strict=True)) == pytest.approx(
        expected["risks"], abs=1e-4
    )
    assert expected["alert_id"] in [alert.id for alert in archive.alerts()]
    assert (archive.offsets(), len(archive.tombstones().entries)) == ({("orders", 0): 7}, 1)
    queue = Queue(connect(settings.data_dir), "webhook", budget=None, drops_cleared=False)
    assert expected["alert_id"] in [item.id for item in queue.due(0, 100)]
