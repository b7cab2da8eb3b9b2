"""Google Analytics 4: its BigQuery export of events, flattened."""

from churn_io.sources.vendors import Layout, VendorFormat

_EVENTS = Layout(
    ("eventtimestamp", "eventname", "userpseudoid"),
    {
        # The pseudo id is only a browser.
        "customer_id": "userid",
        "order_id": "transactionid ecommercetransactionid",
        "amount": "purchaserevenue ecommercepurchaserevenue eventvalue value",
        "refund_amount": "refundvalue ecommercerefundvalue",
        "quantity": "totalitemquantity ecommercetotalitemquantity",
    },
)

VENDOR = VendorFormat(exports=(_EVENTS,))
