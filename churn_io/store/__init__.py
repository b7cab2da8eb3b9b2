"""Everything that churnwatch keeps in Redis."""

from churn_core.people import Action, Computed
from churn_io.settings import Settings
from churn_io.store.alerts import Outbox, PastAlerts, WeeklyLimit
from churn_io.store.by_customer import AliasStore, ByCustomer, DetailStore
from churn_io.store.changes import ChangeStreams
from churn_io.store.connection import Connection
from churn_io.store.control_store import ControlStore
from churn_io.store.currency import StoredCurrency
from churn_io.store.customers import CustomerStore
from churn_io.store.figures import RecordedFigures
from churn_io.store.keys import Keys
from churn_io.store.lists import Timers
from churn_io.store.offsets import OffsetStore
from churn_io.store.rates import Rates
from churn_io.store.refunds import RefundStore
from churn_io.store.registry import Registry
from churn_io.store.services import Heartbeats
from churn_io.store.team import Costs, StoredTeam


class Store:
    """Get one from `churn_io.opening.open_store`, which first migrates what an earlier release stored."""

    def __init__(self, settings: Settings) -> None:
        self.redis, self.keys = redis, keys = Connection(settings.redis_url.get_secret_value()), Keys(settings.group)
        self.control = ControlStore(redis, keys)
        self.customers = CustomerStore(redis, keys)
        self.offsets = OffsetStore(redis, keys)
        self.timers = Timers(redis, keys)
        self.past_alerts = PastAlerts(redis, keys)
        self.outbox = Outbox(redis, keys)
        self.rates = Rates(redis, keys)
        self.weekly_limit = WeeklyLimit(redis, keys)
        self.refunds = RefundStore(redis, keys)
        self.figures = RecordedFigures(redis, keys)
        self.costs = Costs(redis, keys)
        self.team = StoredTeam(redis, keys)
        self.services = Heartbeats(redis, keys)
        self.aliases = AliasStore(redis, keys)
        self.details = DetailStore(redis, keys)
        work, changes = [shard.work for shard in keys.shards], [shard.changes for shard in keys.shards]
        self.work = ByCustomer[list[Action]](redis, list[Action], work, changes)
        self.computed = ByCustomer[Computed](redis, Computed, [shard.computed for shard in keys.shards], changes)
        self.changes = ChangeStreams(redis, keys)
        self.to_split = ByCustomer[list[str]](redis, list[str], [keys.to_split])
        self.currency = StoredCurrency(redis, keys)
        self.registry = Registry(redis, keys, self.control)
