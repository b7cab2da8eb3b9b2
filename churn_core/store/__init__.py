"""Customer records, progress, the outbox and the model registry in Redis."""

from churn_core.settings import Settings
from churn_core.store.connection import Connection
from churn_core.store.control import ControlStore
from churn_core.store.customers import CustomerStore
from churn_core.store.keys import Keys
from churn_core.store.outbox import Outbox
from churn_core.store.rates import Rates
from churn_core.store.registry import Registry


class Store:
    def __init__(self, settings: Settings) -> None:
        self.redis = Connection(settings.redis_url.get_secret_value())
        keys = Keys(settings.group)
        self.control = ControlStore(self.redis, keys)
        self.customers = CustomerStore(self.redis, keys)
        self.outbox = Outbox(self.redis, keys)
        self.rates = Rates(self.redis, keys)
        self.registry = Registry(self.redis, keys)
