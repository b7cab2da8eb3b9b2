"""The shape of every Redis key. Users' text goes only in fields and members, never in a key.

The part in braces is a hash tag: a script touches keys of one tag only, so it runs on Redis Cluster.
"""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

STORE_FORMAT = 4
SHARDS = 16
"""A customer's shard is the CRC-32 of their id, modulo the number of shards."""


_NAMES_IN_REDIS = {"heads": "heads-4", "erased": "erased-4"}
"""These keys carry the version of a head's layout, so that two layouts never share a key."""


class ShardKeys(NamedTuple):
    meta: str  # hash: version, generation, counts, and the offsets that this shard has been brought up to
    heads: str  # hash: customer id -> head
    logs: str  # hash: a log's id and a chunk's number -> that chunk of rows
    erased: str  # hash: `digest_of` an id -> the head that is left of its record
    unsent: str  # stream, the outbox: the messages of one commit in each entry
    timers: str  # sorted set: customer id by next check
    listed: str  # sorted set, the at-risk list: customer id by value
    details: str  # hash: customer id -> the latest time and value of each field
    work: str  # hash: customer id -> the team's actions
    computed: str  # hash: customer id -> their computed segments, which the trainer works out from the archive
    changes: str  # short stream: the ids of the customers whose head, details or work one write changed
    queued: str  # sorted set: those who wait for room within the weekly limit, by value. It includes the hold-out.
    alerts: str  # hash: a number below 20 and a customer id -> one of their latest alerts
    orders: str  # hash: an order's key -> customer id. Empty until a refund comes that names no customer.
    publisher: str  # string that expires: who is emptying the outbox
    checker: str  # string that expires: who is running the timers


def by_shard(ids: Iterable[str]) -> dict[int, list[str]]:
    groups = defaultdict(list)
    for customer in ids:
        groups[zlib.crc32(customer.encode()) % SHARDS].append(customer)
    return groups


def digest_of(group: str, customer: bytes) -> str:
    """The hash of an id that a tombstone is kept under. It is SHA-1, the one hash that a Redis script can compute."""
    return hashlib.sha1(group.encode() + b":" + customer, usedforsecurity=False).hexdigest()


class Keys:
    def __init__(self, group: str) -> None:
        names = [_NAMES_IN_REDIS.get(name, name) for name in ShardKeys._fields]
        self.shards = [ShardKeys(*(f"{group}:{{{shard}}}:{name}" for name in names)) for shard in range(SHARDS)]
        shared = f"{group}:{{control}}"
        self.control = f"{shared}:state"  # hash: the fields of `Control`
        self.offsets = f"{shared}:offsets"  # hash: the feed time, and how far each partition has been applied
        self.cards = f"{shared}:cards"  # hash: model version -> JSON
        self.weights = f"{shared}:weights"  # hash: model version -> safetensors
        self.history = f"{shared}:history"  # list of JSON: what became of each model, oldest first
        self.names = f"{shared}:names"  # hash: type or trait code -> its name
        self.outcomes = f"{shared}:outcomes"  # string of JSON: how the alerts turned out
        self.costs = f"{shared}:costs"  # hash: a campaign's name -> what it cost, or zero once that is taken away
        self.team = f"{shared}:team"  # string of JSON: the owners' addresses, and the reasons for a loss
        self.days = f"{shared}:days"  # hash: stream date -> JSON: the stages as they last stood on that day
        self.cohorts = f"{shared}:cohorts"  # hash: a segment field, or nothing for first months -> JSON: its cohorts
        self.raises = f"{shared}:raises"  # hash: stream day -> alerts raised
        self.week = f"{shared}:week"  # sorted set: the ids of the raises that count against the weekly limit, by time
        self.lateness = f"{shared}:lateness"  # sorted set: stream day by how late its orders ran
        self.aliases = f"{shared}:aliases"  # hash: customer id -> all the ids of that person
        self.to_split = f"{shared}:to-split"  # hash: customer id -> the ids that must be taken apart from the archive
        self.currency_votes = f"{shared}:votes"  # hash: customer id -> their payments before the currency was known
        self.refunds = f"{shared}:refunds"  # sorted set: refunds whose order is not known, by when to look again
        self.services = f"{shared}:services"  # hash: the name of each service that has run -> when it last did
        self.supervised = f"{shared}:supervised"  # string of JSON that expires: the state of each child of `up`
        self.problems = f"{shared}:problems"  # hash: the name of a service's check -> JSON: the problems that it found
        self.good_tests = (
            f"{shared}:good-tests"  # hash: a destination -> when it passed a test, until `deliver` sees it
        )
        self.notices = f"{shared}:notices"  # hash: a destination's name -> JSON: the problems that it was told of
        self.group = group
        self.shared = shared

    def marks(self, what: str, hour: int) -> str:
        """A HyperLogLog of the orders dated in one hour, or of the unreadable ones that came in it."""
        return f"{self.shared}:{what}:{hour}"

    def hourly(self, what: str) -> str:
        """A hash from each hour to the count of that hour's `marks`."""
        return f"{self.shared}:hourly:{what}"

    def heartbeat(self, service: str, state: str) -> str:
        """A string that expires, which shows that some process of a service is `ready`, or says why it is `unready`."""
        return f"{self.shared}:{state}:{service}"

    def lease(self, job: str) -> str:
        """A string that expires, and names the process that is doing a job which only one may do."""
        return f"{self.shared}:lease:{job}"
