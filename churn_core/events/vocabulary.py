"""What an order's status says about its money."""

import re
from functools import lru_cache
from typing import Literal

from churn_core.errors import BadEvent

Status = Literal["paid", "unpaid", "failed", "cancelled"]

# A word that means money taken to some vendors and not to others, such as `posted`, is left for the user to settle.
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
