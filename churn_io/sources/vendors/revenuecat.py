"""RevenueCat: its webhook events, as a table."""

from churn_core.events.message import Message
from churn_core.events.normaliser import kind_of
from churn_core.events.rows import ORDER
from churn_io.sources.vendors import Layout, VendorFormat

_NOBODYS_DOING = "expiration transfer test subscriber_alias subscription_extended product_change subscription_paused"


def _amend(message: Message) -> None:
    # `price` is in dollars, whatever the buyer paid in.
    message.currency = "USD"
    if message.type == "cancel" and message.reason == "CUSTOMER_SUPPORT":
        # This is how a refund is told. It need not end the subscription.
        message.type = "refund"
    elif kind_of(message.type) != ORDER:
        message.amount = None


_EVENTS = Layout(
    ("appuserid", "eventtimestampms", "periodtype", "price"),
    {
        "customer_id": "appuserid",
        "timestamp": "eventtimestampms",
        "event_id": "id",
        "order_id": "",
        "parent_order_id": "",
        "amount": "price",
        "currency": "",
        "plan": "productid",
    },
    words={f"type:{name}": "" for name in _NOBODYS_DOING.split()}
    | {"type:cancellation": "cancel", "type:uncancellation": "signup", "type:billing_issue": "payment_failed"},
    amend=_amend,
)

VENDOR = VendorFormat(exports=(_EVENTS,))
