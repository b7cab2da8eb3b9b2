"""Transactions under the live model, which is kept in step with the registry."""

import logging

from churn_core.model.scoring import Model
from churn_core.monitor.context import Context
from churn_io.monitor.transaction import Change, Receipt, transact
from churn_io.settings import Settings
from churn_io.store import Store
from churn_io.store.control import Control
from churn_io.store.customers import Advance, Outdated

log = logging.getLogger(__name__)


class LiveModel:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self._model: Model | None = None

    def context(self, control: Control | None = None, *, room: int = 0) -> Context:
        control = control or self._store.control.read()
        if not control.live:
            self._model = None
        elif self._model is None or self._model.card.version != control.live:
            self._model = self._store.registry.bundle(control.live).load(self._settings.device)
            log.info("The live model is %s", control.live)
        return Context(
            self._settings.group, self._model, control.epoch, control.threshold or None,
            control.clock, control.since, room, self._settings.dormant_after, control.holdout_share,
        )  # fmt: skip

    def transact(
        self,
        customers: list[str],
        change: Change,
        context: Context | None = None,
        advance: Advance | None = None,
    ) -> Receipt:
        context = context or self.context()
        while True:
            try:
                return transact(self._store.customers, customers, context, change, advance)
            except Outdated as refusal:
                # If a failover lost the publish that a shard has seen, the registry must pass that epoch again.
                if self._store.control.read().epoch < refusal.epoch:
                    self._store.control.advance(epoch=refusal.epoch + 1)
                context = self.context(room=context.room)
