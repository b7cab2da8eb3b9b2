"""A copy, beside the archive, of what Redis alone would know: the models, and how far alerting has got."""

import logging
import shutil
from pathlib import Path
from typing import Any

import msgspec

from churn_core.errors import UserError
from churn_core.model.bundle import CARD_FILE
from churn_core.times import DAY, NEVER
from churn_io.bundles import read_bundle, write_bundle
from churn_io.disk import locked, write_whole
from churn_io.store import Store
from churn_io.store.connection import StateLost
from churn_io.store.control import Control
from churn_io.store.figures import Week
from churn_io.store.registry import Decision
from churn_io.store.team import TeamChoices
from trainer.history.parquet_store import ARCHIVE_FORMAT

logger = logging.getLogger(__name__)


class DamagedCheckpoint(UserError):
    pass


class Checkpoint(msgspec.Struct):
    format: int = ARCHIVE_FORMAT
    fields: dict[str, Any] = msgspec.field(default_factory=dict, name="control")
    history: list[Decision] = []
    settled: int = NEVER
    """Every customer who was at risk by this stream time has been alerted, or was deliberately marked in silence."""
    days: dict[str, Week] = {}
    """The figures that were recorded on each day."""
    costs: dict[str, float] = {}
    """What each campaign cost."""
    team: TeamChoices = msgspec.field(default_factory=TeamChoices)
    commits: int = 0
    """How many commits the shards had taken. A Redis that starts with fewer has lost the end of its files."""

    @property
    def control(self) -> Control:
        return Control.of(self.fields)


class Checkpoints:
    def __init__(self, data_dir: Path) -> None:
        self._models = data_dir / "models"
        self._file = data_dir / "checkpoint.json"
        self._lock = data_dir / ".mirror"

    def read(self) -> Checkpoint:
        if not self._file.exists():
            return Checkpoint()
        try:
            checkpoint = msgspec.json.decode(self._file.read_bytes(), type=Checkpoint)
            Control.of(checkpoint.fields)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise DamagedCheckpoint(
                f"{self._file} is damaged ({error}). Restore it from a backup, or remove it. Without it, `rebuild` "
                "cannot restore the policy, or know which model was live."
            ) from None
        return checkpoint

    def _last(self) -> Checkpoint:
        """Unlike `read`, this tolerates a damaged file, which the caller is about to write again from Redis."""
        try:
            return self.read()
        except DamagedCheckpoint:
            logger.warning("%s is damaged, and will be written again from Redis", self._file)
            return Checkpoint()

    def require_state(self, store: Store) -> Control:
        """Raises StateLost if Redis has lost data. An empty Redis counts as new, unless there is a checkpoint of it."""
        control = store.control.read()
        lost = store.customers.audit()[1] if control.metadata.format else self.read().control.metadata.format
        if lost or control.metadata.rebuilding:
            raise StateLost
        return control

    def update(self, store: Store) -> None:
        with locked(self._lock):
            self.require_state(store)
            self._restore_lost_choices(store, last := self._last())
            control = self.require_state(store)
            # Undoing an import may have set the clock back.
            settled = max(min(last.settled, control.time.clock), control.time.since, control.time.imported)
            if not store.customers.census(NEVER).outbox:
                # A customer's timer may fire up to a day after they meet the policy.
                settled = max(settled, min(control.time.clock, store.timers.first_due()) - DAY)
            versions = store.registry.cards()
            history = store.registry.history()
            checkpoint = Checkpoint(
                ARCHIVE_FORMAT, control.fields(), history, settled, store.figures.days(), store.costs.read()
            )
            checkpoint.team = store.team.read()
            checkpoint.commits = store.customers.commits()
            # Redis may have been emptied while we read.
            emptied = self.require_state(store).metadata.format != control.metadata.format
            if emptied or control.model.live not in {"", *versions}:
                return
            for version in versions:
                if not (self._models / version / CARD_FILE).exists():
                    write_bundle(store.registry.bundle(version), self._models / version)
            write_whole(self._file, msgspec.json.encode(checkpoint))
            for card in self._models.glob(f"*/{CARD_FILE}"):
                if control.model.epoch and card.parent.name not in versions:
                    shutil.rmtree(card.parent)

    def hold_for_restore(self, backup_date: str) -> None:
        """The hold begins when `rebuild` fills Redis from this checkpoint."""
        checkpoint = self.read()
        checkpoint.fields["restored_from"] = backup_date
        write_whole(self._file, msgspec.json.encode(checkpoint))

    def _restore_lost_choices(self, store: Store, last: Checkpoint) -> None:
        """If Redis has gone back to before a change of policy or model, make that change again."""
        if last.control.policy.policy_version > store.control.read().policy.policy_version:
            policy = msgspec.structs.asdict(last.control.policy)
            del policy["policy_version"]
            store.control.change_policy(policy)
        if (history := store.registry.history()) != last.history and history == last.history[: len(history)]:
            self.restore_models(store)

    def restore_models(self, store: Store) -> None:
        checkpoint = self.read()
        for card in self._models.glob(f"*/{CARD_FILE}"):
            store.registry.add(read_bundle(card.parent, checkpoint.history))
        saved = checkpoint.control.model
        lost = checkpoint.history[len(store.registry.history()) :]
        if saved.live and (lost or not store.control.read().model.live):
            store.registry.note(*lost)
            store.registry.go_live(Decision(saved.live, "restored", "after Redis lost it"), pinned=saved.pinned)
