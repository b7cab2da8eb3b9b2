"""A copy, beside the archive, of what Redis alone would know: the models, and how far alerting has got."""

import shutil
from pathlib import Path

import msgspec

from churn_core.model.bundle import CARD_FILE, Bundle
from churn_core.times import DAY, NEVER
from churn_io.disk import write_whole
from churn_io.store import Store
from churn_io.store.control import Control
from churn_io.store.customers import StateLost
from churn_io.store.registry import Decision
from trainer.history.parquet_store import ARCHIVE_FORMAT, locked


class Checkpoint(msgspec.Struct):
    format: int = ARCHIVE_FORMAT
    control: Control = Control()
    history: list[Decision] = []
    settled: int = NEVER
    """Whoever was at risk by this stream time has been alerted, or was meant not to be."""


class Checkpoints:
    def __init__(self, data_dir: Path) -> None:
        self._models, self._file, self._lock = data_dir / "models", data_dir / "checkpoint.json", data_dir / ".mirror"

    def checkpoint(self) -> Checkpoint:
        return msgspec.json.decode(self._file.read_bytes(), type=Checkpoint) if self._file.exists() else Checkpoint()

    def require_state(self, store: Store) -> Control:
        """An empty Redis is a fresh install, unless we have seen it full."""
        control = store.control.read()
        lost = not store.control.applied().intact if control.format else self.checkpoint().control.format
        if lost or control.rebuilding:
            raise StateLost
        return control

    def update(self, store: Store) -> None:
        with locked(self._lock):
            control = self.require_state(store)
            settled = max(self.checkpoint().settled, control.since, control.imported)
            if not store.customers.census(NEVER).outbox:
                # A timer may be set up to a day after the policy is met.
                settled = max(settled, min(control.clock, store.customers.first_due()) - DAY)
            versions, history = store.registry.cards(), store.registry.history()
            # Redis may have been emptied while we read.
            if self.require_state(store).format != control.format or control.live not in {"", *versions}:
                return
            for version in versions:
                if not (self._models / version / CARD_FILE).exists():
                    store.registry.bundle(version).write(self._models / version)
            write_whole(self._file, msgspec.json.encode(Checkpoint(ARCHIVE_FORMAT, control, history, settled)))
            for card in self._models.glob(f"*/{CARD_FILE}"):
                if versions and card.parent.name not in versions:
                    shutil.rmtree(card.parent)

    def restore_models(self, store: Store) -> None:
        checkpoint = self.checkpoint()
        for card in self._models.glob(f"*/{CARD_FILE}"):
            store.registry.add(Bundle.read(card.parent))
        if checkpoint.control.live and not store.control.read().live:
            store.registry.note(*checkpoint.history[len(store.registry.history()) :])
            restored = Decision(checkpoint.control.live, "restored", "by `rebuild`")
            store.registry.go_live(restored, pinned=checkpoint.control.pinned)
