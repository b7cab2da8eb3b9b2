"""JSON in shapes other than ours: Segment's and RudderStack's as they are, and any other by a mapping."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import msgspec

from churn_core.errors import BadEvent
from churn_core.events.message import Message, decode, decode_any, decode_with
from churn_core.events.rows import MAX_TRAITS
from churn_io.sources.paths import Paths

SEGMENT_CALLS = {"track", "identify", "alias", "page", "screen", "group"}
SEGMENT_TYPES = {
    "order completed": "order",
    "completed order": "order",
    "subscription renewed": "order",
    "order refunded": "refund",
    "subscription cancelled": "cancel",
    "subscription canceled": "cancel",
}
DONE_BY_THE_SHOP = {
    *(
        f"{channel} {what}"
        for channel in ("email", "sms", "push notification")
        for what in ("sent", "delivered", "bounced")
    ),
    *("push notification received", "experiment viewed", "audience entered", "audience exited"),
}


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
        if message.customer_id is None and message.type in SEGMENT_CALLS:
            document = decode_any(payload)
            if "userId" in document or "anonymousId" in document:
                return self._segment(document)
        return self._renamed(message) if self._types else message

    def _renamed(self, message: Message) -> Message | None:
        if message.type not in self._types:
            return message
        message.type = self._types[message.type]
        return message if message.type else None

    def _segment(self, call: dict[str, Any]) -> Message | None:
        name = call.get("event") if call["type"] == "track" else call["type"]
        if not isinstance(name, str):
            raise BadEvent("bad_field", "a track call needs an event name")
        usual = (
            ""
            if name.lower() in DONE_BY_THE_SHOP or name in ("alias", "group")
            else SEGMENT_TYPES.get(name.lower(), name)
        )
        kind = self._types.get(name, usual)
        if not kind or call.get("userId") in (None, ""):
            return None
        when = call.get("timestamp") or call.get("originalTimestamp") or call.get("receivedAt") or call.get("sentAt")
        fields = {"customer_id": call["userId"], "timestamp": when, "type": kind, "event_id": call.get("messageId")}
        if name == "identify":
            traits = call.get("traits") or _member(call.get("context"), "traits")
            traits = dict(islice(traits.items(), MAX_TRAITS)) if isinstance(traits, dict) else {}
            return _checked(fields | {"type": "profile", "traits": traits})
        if kind in ("order", "refund") and isinstance(details := call.get("properties"), dict):
            fields["amount"] = next(
                (details[n] for n in ("total", "revenue", "value") if details.get(n) is not None), None
            )
            if isinstance(products := details.get("products"), list):
                counts = (_member(product, "quantity") for product in products)
                fields["quantity"] = sum(count if isinstance(count, int | float) else 1 for count in counts)
            if kind == "order":
                # One order is often sent twice, by the browser and by the server.
                fields["event_id"] = details.get("order_id") or details.get("orderId") or fields["event_id"]
        return _checked(fields)


def _member(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None


def _checked(fields: dict[str, Any]) -> Message:
    try:
        return msgspec.convert(fields, Message)
    except msgspec.ValidationError as error:
        raise BadEvent("bad_field", str(error)) from None
