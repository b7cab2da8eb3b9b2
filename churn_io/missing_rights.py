"""Turns a refusal by Kafka or Redis into the name of the right that the user has to grant."""

import re
from collections.abc import Iterable

from aiokafka import errors
from redis.exceptions import NoPermissionError, ResponseError

from churn_core.errors import UserError

KAFKA_REFUSALS = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
)


class MissingRights(UserError):
    def __init__(self, service: str, rights: Iterable[str]) -> None:
        super().__init__(
            f"The {service} user needs {', '.join(rights)}. docs/reference/security.md lists each process's rights."
        )


def missing_right(error: BaseException | None, group: str = "GROUP") -> MissingRights | None:
    """The right whose lack caused an error, directly or further down its chain of causes. None for any other error."""
    if error is None or isinstance(error, MissingRights):
        return error
    if isinstance(error, KAFKA_REFUSALS):
        # `kafka.started` names the refusals of our own clients, so this one was given to Faust's consumer.
        return missing_kafka_right(error, "Read", group)
    if isinstance(error, ResponseError):
        return _missing_redis_right(error, group)
    return missing_right(error.__cause__, group)


def missing_kafka_right(refusal: BaseException, operation: str, group: str) -> MissingRights:
    """The broker names only the topic or the group, so the caller says which `operation` it tried on a topic."""
    if isinstance(refusal, errors.ClusterAuthorizationFailedError):
        rights = ["Write on the topics that this sends to (and before Kafka 2.8, IdempotentWrite on the cluster)"]
    elif isinstance(refusal, errors.GroupAuthorizationFailedError):
        rights = [f"Read on group {refusal.args[0] if refusal.args else group}"]
    else:
        topics = refusal.args[0] if refusal.args else "(the broker did not say which)"
        rights = [f"{operation} on topic {name}" for name in (sorted(topics) if isinstance(topics, set) else [topics])]
    return MissingRights("Kafka", rights)


def _missing_redis_right(error: ResponseError, group: str) -> MissingRights | None:
    text = str(error)
    if not (isinstance(error, NoPermissionError) or re.search("user executing the script|ACL failure in script", text)):
        return None
    if command := re.search(r"run the '([\w|]+)' command", text):
        return MissingRights("Redis", [f"+{command[1]}"])
    if "key" in text:
        return MissingRights("Redis", [f"the keys ~{group}:*"])
    # Redis 7.0 does not say which command a script was refused.
    return MissingRights("Redis", ["+@read and +@write, for our scripts"])
