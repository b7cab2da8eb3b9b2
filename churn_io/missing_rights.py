"""A refusal by Kafka or Redis, as the right to grant."""

from collections.abc import Iterable

from churn_core.errors import UserError


class MissingRights(UserError):
    def __init__(self, service: str, rights: Iterable[str]) -> None:
        super().__init__(f"The {service} user needs {', '.join(rights)}. docs/security.md lists each process's rights.")
