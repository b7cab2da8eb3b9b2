"""Reads files and topics. These modules only find a record's fields, and `churn_core.events.normaliser` judges them."""

from churn_core.errors import UserError


class RegistryUnavailable(UserError):
    """The message is not at fault, so it must be read again later and not become a dead letter."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"Cannot read from the schema registry ({cause}). Check it, and SCHEMA_REGISTRY_URL.")
