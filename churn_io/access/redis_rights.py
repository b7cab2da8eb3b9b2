"""Asks Redis which rights are missing. A script that is refused half-way would leave half a commit behind."""

import re

from redis.exceptions import NoPermissionError, ResponseError

from churn_io.missing_rights import MissingRights
from churn_io.settings import Settings
from churn_io.store.connection import Connection, Script
from churn_io.store.keys import Keys

_REFUSED_COMMANDS = Script("refused_commands")
_COMMANDS_BY_ARGUMENTS = {
    1: "del exists get hgetall hkeys hlen hrandfield unlink zcard",
    2: "hdel hexists hget hmget hscan rpush set xdel zmscore zrem",
    3: "hincrby hset hsetnx lrange ltrim xrange zadd zcount zrange zrangebyscore zrevrange",
    4: "xadd",
}
"""What the worker and the trainer run."""


def require(settings: Settings, *, writes: bool) -> None:
    """Raises MissingRights, or else whatever reaching Redis raises."""
    key = Keys(settings.group).control
    pairs = [each for count, names in _COMMANDS_BY_ARGUMENTS.items() for n in names.split() for each in (n, count)]
    try:
        redis = Connection(settings.redis_url.get_secret_value())
        with redis.client:
            redis.one(("HGETALL", key))
            refused = []
            if writes:
                redis.one(("EVAL", "return 0", 1, key))
                refused = redis.one(_REFUSED_COMMANDS([key], *pairs))
    except NoPermissionError as error:
        raise missing_right(error, settings.group) or error from None
    if refused:
        raise MissingRights("Redis", sorted(f"+{name.decode()}" for name in refused))


def missing_right(error: BaseException, group: str = "GROUP") -> MissingRights | None:
    """The right that an error of Redis's asks for, if it is a refusal."""
    text = str(error)
    in_script = isinstance(error, ResponseError) and re.search("user executing the script|ACL failure in script", text)
    if not (in_script or isinstance(error, NoPermissionError)):
        return None
    if command := re.search(r"run the '([\w|]+)' command", text):
        return MissingRights("Redis", [f"+{command[1]}"])
    if "key" in text:
        return MissingRights("Redis", [f"the keys ~{group}:*"])
    # Redis 7.0 does not say which command a script was refused.
    return MissingRights("Redis", ["+@read and +@write, for our scripts"])
