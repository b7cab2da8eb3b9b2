"""Square: its export of transactions."""

from churn_io.sources.vendors import Layout, VendorFormat

# What was collected is after discounts, with tax, and before fees.
_TRANSACTIONS = Layout(("totalcollected", "transactionid", "grosssales netsales"), {"amount": "totalcollected"})

VENDOR = VendorFormat(exports=(_TRANSACTIONS,))
