"""JSON in shapes other than ours: a known vendor's as it is, and any other by a mapping."""

from collections.abc import Mapping
from typing import Any

import msgspec

from churn_core.errors import BadEvent
from churn_core.events.message import Message, decode, decode_any, decode_with
from churn_io.sources.paths import Paths
from churn_io.sources.vendors import vendors


class Dialects:
    def __init__(self, mapping: Mapping[str, str]) -> None:
        paths = {field: mapping.get(field, field).split(".") for field in Message.__struct_fields__}
        self._paths = Paths(paths) if paths.keys() & mapping.keys() else None
        self._types = {name.removeprefix("type:"): ours for name, ours in mapping.items() if name.startswith("type:")}

    def read(self, payload: bytes | None) -> Message | None:
        """None for a sound message that is not something a known customer did."""
        if self._paths:
            fields = decode_with(payload, self._paths.read)
            if fields.get("customer_id") is not None:
                return self._renamed(_checked(fields))
        message = decode(payload)
        if message.customer_id is None:
            document = decode_any(payload)
            for vendor in (vendor for vendor in vendors() if vendor.sent(document)):
                return None if (found := vendor.read(document, self._types)) is None else _checked(found)
        return self._renamed(message) if self._types else message

    def _renamed(self, message: Message) -> Message | None:
        if message.type not in self._types:
            return message
        message.type = self._types[message.type]
        return message if message.type else None


def _checked(fields: dict[str, Any]) -> Message:
    try:
        return msgspec.convert(fields, Message)
    except msgspec.ValidationError as error:
        raise BadEvent("bad_field", str(error)) from None
