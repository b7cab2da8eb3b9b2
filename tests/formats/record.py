"""Writes a small installation in today's formats, as a fixture for later releases. The events are synthetic."""

import json
import sys
from pathlib import Path

from churn_core.model.bundle import Bundle
from churn_core.model.card import Architecture
from churn_core.monitor import erasure
from churn_core.monitor.live import LiveModel
from churn_core.progress import unwatched
from churn_core.settings import Settings
from churn_core.store.registry import Decision
from churnwatch.demo.processes import free_port, private_redis
from churnwatch.score_table import stored_scores
from stream_app.delivery.queue import Queue, connect
from tests.harness.events import day, event, log_of, regular, shop
from tests.harness.monitor import Desk
from trainer.archive.archive import Archive
from trainer.archive.mirror import Mirror
from trainer.fitting.fit import Recipe, fit
from trainer.importing import import_history


def record(folder):
    folder.mkdir()
    plans = [event(f"c{n}", 0, "profile", traits={"plan": "ab"[n % 2], "seats": n % 5}) for n in range(300)]
    model = fit(
        log_of(shop(300) + plans), day(200), Recipe("inactivity", 20, Architecture(units=8), device="cpu")
    ).model
    with private_redis(folder, port := free_port()):
        settings = Settings(redis_url=f"redis://127.0.0.1:{port}", data_dir=folder / "data", threshold=0.5)
        desk, archive, bundle = Desk(settings, None), Archive(settings), Bundle.of(model, day(200))
        store, live = desk.store, LiveModel(desk.store, settings)
        store.registry.add(bundle)
        store.registry.go_live(Decision(bundle.card.version, "published", "by hand."))
        import_history(log_of(shop(12, days=100) + plans[:12] + regular("forgotten", 99)), settings, unwatched, print)
        erasure.forget(store, live, "forgotten")
        archive.erase(erasure.tombstones_in(store))
        store.control.advance(clock=day(119))
        desk.situation = live.situation(room=100)
        desk.tick(119)
        archive.add_alerts(desk.alerts)
        archive.set_offsets({("orders", 0): 7})
        Mirror(settings.data_dir).update(store)
        Queue(database := connect(settings.data_dir), "webhook", budget=None, drops_cleared=False).add(desk.alerts, 0)
        database.close()
        expected = {
            "risks": {score.customer_id: score.risk for score in stored_scores(store, settings, None, at_risk=False)},
            "at_risk": list(store.customers.by_value()),
            "alerted": desk.alerts[0].subject,
            "alert_id": desk.alerts[0].id,
        }
        (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")
        store.redis.client.save()
    for leftover in [folder / "redis.log", *folder.rglob(".*")]:
        leftover.unlink()


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
