"""Opening the store. Every process and command does it here, so that none meets an old format."""

from churn_io.settings import Settings
from churn_io.store import Store
from churn_io.store.keys import STORE_FORMAT


def open_store(settings: Settings) -> Store:
    """What an earlier release stored is migrated first."""
    store = Store(settings)
    upkeep = store.control.read().upkeep
    if upkeep.migrating or 0 < upkeep.format < STORE_FORMAT:
        # These import numba, which `policy` and `status` should not have to wait for.
        from churn_io.customers.migration import migrate
        from churn_io.customers.transaction import LiveModel

        migrate(LiveModel(store, settings))
    return store
