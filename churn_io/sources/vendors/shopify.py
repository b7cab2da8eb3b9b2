"""Shopify's orders export. It has a row for each line item, and knows a customer only by e-mail."""

from churn_io.sources.vendors import Vendor

VENDOR = Vendor(
    export_has=frozenset({"lineitemquantity", "financialstatus", "name"}),
    export_columns={
        "customer_id": "email",
        "timestamp": "createdat",
        "order_id": "name",
        "amount": "total",
        "quantity": "lineitemquantity",
        "status": "financialstatus",
        "cancelled_at": "cancelledat",
    },
)
