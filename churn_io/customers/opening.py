"""The way into the store."""

from churn_io.customers.live import LiveModel
from churn_io.customers.migration import migrate
from churn_io.settings import Settings
from churn_io.store import Store
from churn_io.store.keys import STORE_FORMAT


def open_store(settings: Settings) -> Store:
    """What an earlier release stored is migrated first."""
    store = Store(settings)
    upkeep = store.control.read().upkeep
    if upkeep.migrating or 0 < upkeep.format < STORE_FORMAT:
        migrate(LiveModel(store, settings))
    return store
