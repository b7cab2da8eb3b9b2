"""PayPal: its activity download, which has the shop's own spending and transfers too."""

from churn_core.errors import LeftOut
from churn_core.events.message import Message
from churn_core.events.normaliser import kind_of
from churn_core.events.rows import ORDER, REFUND
from churn_io.sources.vendors import Layout, VendorFormat

_SALES = (
    "express checkout payment,website payment,general payment,mobile payment,ebay auction payment,donation payment,"
    "preapproved payment bill user payment,direct credit card payment,virtual terminal payment"
)
_TRANSFERS = (
    "general withdrawal,user initiated withdrawal,general currency conversion,bank deposit to pp account,"
    "general credit card deposit,general authorization,void of authorization,payment hold,payment release,"
    "account hold for open authorization,reversal of general account hold,shopping cart item,order,"
    "invoice sent,invoice received,request sent,request received"
)


def _amend(message: Message) -> None:
    kind = kind_of(message.type)
    outgoing = isinstance(message.amount, float) and message.amount < 0
    if (kind == ORDER and outgoing) or (kind == REFUND and not outgoing):
        raise LeftOut("the shop's own purchases")
    if kind == REFUND:
        # A refund goes from the shop to the customer, so the customer is the recipient.
        message.customer_id = message.email and message.email.lower()
    message.email = None


_ACTIVITY = Layout(
    ("fromemailaddress", "gross", "transactionid"),
    {
        "customer_id": "fromemailaddress",
        "email": "toemailaddress",
        "name": "name",
        "order_id": "transactionid",
        "parent_order_id": "referencetxnid",
        "amount": "gross",
        "type": "type description",
    },
    words={f"type:{name}": "order" for name in _SALES.split(",")}
    | {f"type:{name}": "" for name in _TRANSFERS.split(",")}
    | {"type:payment reversal": "refund", "status:reversed": "paid"},
    amend=_amend,
)

VENDOR = VendorFormat(exports=(_ACTIVITY,))
