"""Segment's tracking API: what its servers would add to each call before passing it on."""

import json
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from churn_core.errors import BadEvent
from churn_core.events.message import EARLIEST, decode_any
from churn_core.times import MINUTE, parse_iso
from churn_io.sources.vendors import Document
from churn_io.sources.vendors.segment import CALLS
from stream_app.receive.bodies import Refused, require_few

PATHS: dict[str, str | None] = {
    **{f"/v1/{name}": call for call in CALLS for name in (call, call[0])},
    **dict.fromkeys(("/v1/batch", "/v1/b", "/v1/import")),
}
"""Each path, with the type that it gives to a call that names none."""
MAX_CONTEXT_BYTES = 32 * 2**20
"""The limit on a batch's context times its number of calls, since each call gets a copy."""
SKEW_TOLERANCE = MINUTE
"""A smaller difference between the sender's clock and ours is only the time that the request took."""


def request_in(body: bytes) -> Document:
    """One call or a batch. An array is taken as a batch."""
    try:
        # Libraries do write NaN and halves of an emoji. Unlike msgspec, this parser takes them, so only the one call is
        # lost.
        request = json.loads(body)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict | list):
        raise Refused(HTTPStatus.BAD_REQUEST, "The body is not a JSON object or array.")
    return request if isinstance(request, dict) else {"batch": request}


def calls_in(request: Document, path: str, now: int) -> tuple[list[Document], list[bytes]]:
    """The calls, and as JSON the items that are not calls."""
    items, context = (request["batch"], request.get("context")) if "batch" in request else ([request], None)
    if not isinstance(items, list):
        raise Refused(HTTPStatus.BAD_REQUEST, "The batch is not an array.")
    require_few(items)
    context = context if isinstance(context, dict) else {}
    if context and len(_as_json(context)) * len(items) > MAX_CONTEXT_BYTES:
        raise Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "The batch's context is too large for so many calls.")
    calls = []
    others = []
    for item in items:
        if isinstance(item, dict):
            # The write key is our secret, and must not reach Kafka inside a call that cannot be read.
            item.pop("writeKey", None)
            item["type"] = item.get("type") or PATHS[path]
            item["context"] = context | (own if isinstance(own := item.get("context"), dict) else {})
            item["timestamp"] = _time_of(item, item.get("sentAt") or request.get("sentAt"), now)
        payload = _as_json(item)
        with suppress(BadEvent):
            if (call := decode_any(payload))["type"] in (*CALLS, "delete"):
                calls.append(call)
                continue
        others.append(payload)
    return calls, others


def _as_json(value: Any) -> bytes:
    try:
        return json.dumps(value).encode()
    except RecursionError:
        raise Refused(HTTPStatus.BAD_REQUEST, "The body is nested too deeply.") from None


def _time_of(call: Document, sent_at: Any, now: int) -> Any:
    given = call.get("timestamp") or call.get("originalTimestamp")
    # Correct for the sender's clock, unless Segment has done so already. A call with no id is known by its time, so
    # that time must not move.
    if given and call.get("messageId") and not call.get("receivedAt"):
        with suppress(TypeError, ValueError, OverflowError):
            behind = now - parse_iso(sent_at)
            # A sentAt in the future always shows a wrong clock. An old one beside a timestamp may be history that is
            # sent again.
            if behind < -SKEW_TOLERANCE or (behind > SKEW_TOLERANCE and not call.get("timestamp")):
                moved = parse_iso(given) + behind
                return moved if moved >= EARLIEST else given
    return given or call.get("receivedAt") or now
