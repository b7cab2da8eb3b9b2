"""Transactions under the live model and policy, which are kept in step with Redis."""

import logging
from collections.abc import Callable

from churn_core.definitions import definition_named
from churn_core.events.log import EventLog
from churn_core.model.scoring import Model
from churn_core.monitor.advance import NO_EVENTS, advance
from churn_core.monitor.customers import Context
from churn_io.customers.transaction import Change, Receipt, transact
from churn_io.settings import Settings
from churn_io.store import Store
from churn_io.store.connection import Outdated
from churn_io.store.control import Control
from churn_io.store.offsets import Consumed

log = logging.getLogger(__name__)


def applying(events: EventLog) -> Change:
    """The usual change: these events, and the time."""
    return lambda records, chosen, context: advance(
        records.customers, events.of(chosen) if len(events) else NO_EVENTS, context
    )


class LiveModel:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.store, self._settings = store, settings
        self._model: Model | None = None

    def context(self, control: Control | None = None, *, capacity: int = 0) -> Context:
        control = control or self.store.control.read()
        live = control.model.live
        if not live:
            self._model = None
        elif self._model is None or self._model.card.version != live:
            self._model = self.store.registry.bundle(live).load(self._settings.device)
            log.info("The live model is %s", live)
        return Context(
            group=self._settings.group,
            model=self._model,
            choices=control.policy.choices,
            clock=control.time.clock,
            since=control.time.since,
            capacity=capacity,
            epoch=control.model.epoch,
            policy_version=control.policy.policy_version,
            dormant_after=self._settings.dormant_after,
            doubt=control.holds.doubt,
            orders_indexed_from=control.upkeep.orders_indexed_from,
        )

    def orders_move_the_clock(self, context: Context) -> bool:
        """Under the live model, or else the definition that is set. If not, any activity moves it."""
        churn = context.model.card.churn if context.model else self._settings.churn
        return not churn or definition_named(churn).waits_for_order

    def transact(
        self,
        ids: list[str],
        change: Change,
        context: Context | None = None,
        batch: Consumed | None = None,
        then: Callable[[], Receipt] = Receipt,
    ) -> Receipt:
        context = context or self.context()
        while True:
            try:
                return transact(self.store, ids, context, change, batch, then)
            except Outdated as refusal:
                # A failover may have lost a change that a shard has seen. Then the numbering must pass that shard's.
                if self.store.control.read().generation < refusal.generation:
                    self.store.control.raise_to(epoch=refusal.generation + 1)
                context = self.context(capacity=context.capacity)
