"""Gumroad: its export of sales."""

from churn_io.sources.vendors import Layout, VendorFormat

_SALES = Layout(
    ("purchaseid", "purchaseemail", "saleprice"),
    {
        # `Buyer Email` is the account's, and most buyers have none.
        "customer_id": "purchaseemail",
        "email": "",
        "timestamp": "purchasedate",
        "order_id": "purchaseid",
        "amount": "saleprice",
        "refund_amount": "partialrefund",
        # The date of cancellation is the membership's, and takes back none of its payments.
        "cancelled_at": "",
    },
)

VENDOR = VendorFormat(exports=(_SALES,))
