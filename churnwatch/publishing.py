"""Publishing a bundle from a folder."""

from pathlib import Path

from churn_core.model.bundle import Bundle
from churn_core.settings import Settings
from churn_core.store import Store
from churn_core.store.registry import Decision


def publish_by_hand(folder: Path, settings: Settings) -> str:
    bundle = Bundle.read(folder)
    bundle.load()
    store = Store(settings)
    store.registry.add(bundle)
    store.registry.go_live(Decision(bundle.card.version, "published", "by hand"))
    return bundle.card.version
