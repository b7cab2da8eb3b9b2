"""Customer records, progress, the outbox and the model registry in Redis."""

from churn_io.settings import Settings
from churn_io.store.connection import Connection
from churn_io.store.control import ControlStore
from churn_io.store.customers import CustomerStore
from churn_io.store.keys import Keys
from churn_io.store.outbox import Outbox
from churn_io.store.rates import Rates
from churn_io.store.registry import Registry


class Store:
    def __init__(self, settings: Settings) -> None:
        self.redis = Connection(settings.redis_url.get_secret_value())
        keys = Keys(settings.group)
        self.control = ControlStore(self.redis, keys)
        self.customers = CustomerStore(self.redis, keys)
        self.outbox = Outbox(self.redis, keys)
        self.rates = Rates(self.redis, keys)
        self.registry = Registry(self.redis, keys)
