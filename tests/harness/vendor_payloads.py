"""Synthetic messages in vendors' shapes."""

JANUARY, DAY = 1735689600, 86_400


def stripe(kind, day, before=None, **thing):
    data = {"object": {"customer": "cus_a", "currency": "usd"} | thing, "previous_attributes": before}
    return {
        "id": f"evt_{kind}_{day}",
        "object": "event",
        "type": kind,
        "created": JANUARY + (day - 1) * DAY,
        "data": data,
    }


def shopify_order(**fields):
    return {
        "id": 900,
        "name": "#1",
        "created_at": "2025-01-01T01:00:00+01:00",
        "financial_status": "paid",
        "total_price": "20.00",
        "currency": "EUR",
        "email": "Al@x.io",
        "customer": {"id": 7, "first_name": "Al", "email": "al@x.io"},
        "line_items": [{"quantity": 2}],
    } | fields


def shopify_refund(amount, currency="EUR", **fields):
    transactions = [{"kind": "refund", "status": "success", "amount": amount, "currency": currency}]
    when = "2025-01-03T00:00:00Z"
    return {
        "id": 5,
        "order_id": 900,
        "created_at": when,
        "refund_line_items": [],
        "transactions": transactions,
    } | fields


def woocommerce_order(day=1, **fields):
    return {
        "id": 31,
        "status": "processing",
        "customer_id": 0,
        "billing": {"email": "Al@x.io"},
        "total": "20.00",
        "currency": "EUR",
        "date_created": "2025-01-01T09:00:00",
        "date_created_gmt": "2025-01-01T00:00:00",
        "date_modified_gmt": f"2025-01-{day:02}T00:00:00",
        "line_items": [],
    } | fields


def order_row(**fields):
    return {"id": 1, "customer_id": 7, "status": "paid", "total": "20.00", "created_at": JANUARY * 10**6} | fields


def change(op, before, after, day=1, table="orders", schema=None):
    source = {"table": table, "ts_ms": (JANUARY + (day - 1) * DAY) * 1000}
    payload = {"before": before, "after": after, "op": op, "source": source}
    if schema is None:
        return payload
    fields = [{"field": name} | about for name, about in schema.items()]
    return {"schema": {"fields": [{"field": "after", "fields": fields}]}, "payload": payload}
