"""What a source's own words for types and statuses mean: by the user's mapping first, and then by their usual sense."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

from churn_core.errors import BadEvent, LeftOut
from churn_core.events.message import Message

Status = Literal["paid", "unpaid", "failed", "cancelled"]

# Some words, such as `posted`, mean money taken to one vendor and not to another. They are not listed, so the user must
# map them.
_WORDS: dict[Status, str] = {
    "paid": "paid fullypaid paidinfull partiallypaid succeeded success successful complete completed captured settled "
    "settling submittedforsettlement charged collected paymentreceived paymentaccepted approved confirmed processing "
    "processed awaitingfulfillment awaitingshipment awaitingpickup readyforpickup packed dispatched shipped "
    "partiallyshipped intransit outfordelivery delivered fulfilled partiallyfulfilled closed "
    "refunded partiallyrefunded partialrefund fullyrefunded returned disputed chargeback chargedback manuallypaid "
    "readytoship",
    "unpaid": "unpaid notpaid pending pendingpayment paymentpending awaitingpayment paymentreview onhold holded draft "
    "checkoutdraft autodraft open due paymentdue overdue pastdue uncollectible queued scheduled skipped authorized "
    "authorised uncaptured requirescapture requiresaction requiresconfirmation requirespaymentmethod incomplete "
    "incompleteexpired expired abandoned cart quote test unconfirmed notcaptured writtenoff "
    "manualverificationrequired pendingmanualpayment pendingpaypal fraud suspectedfraud authorizationexpired",
    "failed": "failed failure paymentfailed declined denied rejected refused error blocked processordeclined "
    "gatewayrejected settlementdeclined chargefailed",
    "cancelled": "cancelled canceled void voided trash trashed deleted",
}
_MEANINGS = {word: status for status, words in _WORDS.items() for word in words.split()}


@lru_cache(1024)
def meaning_of(word: str) -> Status | None:
    return _MEANINGS.get(re.sub(r"^wc[-_]|[\W_]", "", word.strip().lower()))


def read_status(word: str) -> Status:
    if status := meaning_of(word):
        return status
    raise BadEvent(
        "unknown_status",
        f"the status {word!r:.60} does not say whether money was taken. Settle it with "
        f"--map {f'status:{word}=paid'!r:.80} (or unpaid, failed or cancelled), or under [mapping] in churnwatch.toml",
    )


class Translation:
    """The mapping's `type:THEIRS` and `status:THEIRS` entries. Every route translates through this class, once.

    A word matches in any case. If the mapping has several spellings of it, the exact one wins.
    """

    def __init__(self, mapping: Mapping[str, str], defaults: Mapping[str, str] | None = None) -> None:
        """`defaults` are a vendor's own entries, which the user's mapping overrides."""
        self._exact = {key: ours for key, ours in mapping.items() if ":" in key}
        self._any_case = {key.lower(): ours for key, ours in (*(defaults or {}).items(), *self._exact.items())}

    def given(self, field: Literal["type", "status"], theirs: str) -> str | None:
        """Our word, or None if the mapping does not mention theirs."""
        if not self._any_case:
            return None
        key = f"{field}:{theirs.strip()}"
        return self._exact.get(key, self._any_case.get(key.lower()))

    def type(self, theirs: str) -> str:
        """Raises LeftOut for a type that is mapped to nothing."""
        if (ours := self.given("type", theirs)) == "":
            raise LeftOut("rows of a type that is dropped")
        return ours or theirs

    def status(self, theirs: Any) -> Any:
        """A status that is a number, such as 1, is looked up by its digits."""
        ours = None if theirs is None else self.given("status", str(theirs))
        return theirs if ours is None else ours

    def translate(self, message: Message) -> Message:
        """Puts our words for its type and its status into the message itself."""
        if self._any_case:
            message.type = None if message.type is None else self.type(message.type)
            message.status = self.status(message.status)
        return message
