"""What people may do to the registry."""

import contextlib
from pathlib import Path

from churn_core.errors import UserError
from churn_core.model.bundle import Bundle
from churn_io.settings import Settings
from churn_io.store import Store
from churn_io.store.customers import StateLost
from churn_io.store.registry import Decision
from trainer.history.checkpoint import Checkpoints


def publish(folder: Path, settings: Settings) -> str:
    bundle = Bundle.read(folder)
    bundle.load()
    store = Store(settings)
    store.registry.add(bundle)
    store.registry.go_live(Decision(bundle.card.version, "published", "by hand."))
    _mirror(store, settings)
    return bundle.card.version


def roll_back(version: str | None, settings: Settings) -> str:
    store = Store(settings)
    if version is None:
        lineage = store.registry.lineage()
        if len(lineage) < 2:
            raise UserError("There is no earlier model to roll back to. See `churnwatch models list`.")
        version = lineage[-2]
    store.registry.bundle(version)
    store.registry.go_live(Decision(version, "rolled back", f"from {store.control.read().live}."), pinned=True)
    _mirror(store, settings)
    return version


def release(settings: Settings) -> bool:
    store = Store(settings)
    held = store.control.read().pinned
    store.control.set(pinned=0)
    _mirror(store, settings)
    return held


def _mirror(store: Store, settings: Settings) -> None:
    """Where the data directory is on another machine, the trainer there copies the change."""
    if settings.data_dir.is_dir():
        with contextlib.suppress(StateLost):
            Checkpoints(settings.data_dir).update(store)
