"""The live model, kept in step with the registry."""

import logging

from churn_core.model.scoring import Model
from churn_core.monitor.situation import Situation
from churn_core.settings import Settings
from churn_core.store import Store
from churn_core.store.control import Control
from churn_core.store.customers import Outdated

log = logging.getLogger(__name__)


class LiveModel:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self._model: Model | None = None

    def situation(self, control: Control | None = None, *, may_raise: bool = False) -> Situation:
        control = control or self._store.control.read()
        if control.live != (self._model.card.version if self._model else ""):
            self._model = self._store.registry.bundle(control.live).load(self._settings.device) if control.live else None
            log.info("The live model is %s", control.live or "gone")
        group, threshold = self._settings.group, self._settings.threshold
        return Situation(group, self._model, control.epoch, threshold, control.clock, control.since, may_raise)

    def catch_up(self, refusal: Outdated) -> Control:
        """The control state to retry with, after a shard has refused an epoch."""
        # If a failover lost the publish that the shard has seen, the registry must pass that epoch again.
        if self._store.control.read().epoch < refusal.epoch:
            self._store.control.advance(epoch=refusal.epoch + 1)
        return self._store.control.read()
