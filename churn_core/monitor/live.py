"""Transactions under the live model, which is kept in step with the registry."""

import logging

from churn_core.model.scoring import Model
from churn_core.monitor.situation import Situation
from churn_core.monitor.transaction import Change, Receipt, transact
from churn_core.settings import Settings
from churn_core.store import Store
from churn_core.store.control import Control
from churn_core.store.customers import Advance, Outdated

log = logging.getLogger(__name__)


class LiveModel:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self._model: Model | None = None

    def situation(self, control: Control | None = None, *, room: int = 0) -> Situation:
        control = control or self._store.control.read()
        if not control.live:
            self._model = None
        elif self._model is None or self._model.card.version != control.live:
            self._model = self._store.registry.bundle(control.live).load(self._settings.device)
            log.info("The live model is %s", control.live)
        return Situation(
            self._settings.group, self._model, control.epoch, control.threshold or None,
            control.clock, control.since, room, self._settings.dormant_after, control.holdout_share,
        )  # fmt: skip

    def transact(
        self,
        customers: list[str],
        change: Change,
        situation: Situation | None = None,
        advance: Advance | None = None,
    ) -> Receipt:
        situation = situation or self.situation()
        while True:
            try:
                return transact(self._store.customers, customers, situation, change, advance)
            except Outdated as refusal:
                # If a failover lost the publish that a shard has seen, the registry must pass that epoch again.
                if self._store.control.read().epoch < refusal.epoch:
                    self._store.control.advance(epoch=refusal.epoch + 1)
                situation = self.situation(room=situation.room)
