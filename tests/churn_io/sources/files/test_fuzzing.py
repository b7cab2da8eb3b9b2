"""Damaged files are read or refused, and never crash. FUZZ_SEEDS lengthens the run."""

import copy
import os
import random
from contextlib import suppress
from textwrap import dedent

from churn_core.errors import UserError
from tests.churn_io.sources.tables.test_rows import CASES
from tests.harness import vendor_payloads as payloads
from tests.harness.files import printed

ODD = [
    *("", "NULL", "0", "-1", "1e400", "nan", "inf", "9" * 40, "x" * 300, "'=", '"', "€", "$5", "5 kr", "٣", "²", "\0"),
    *("#REF!", "1.5E+17", "1,250", "31/02/2025", "0001-01-01", "9999-12-30 23:59", "2025-01-01", "45000", "a@b.c"),
    *("refund", "alias", "details", "profile", "contacted", "cancelled", "failed", "true", "{}", "month", "+25:00"),
]
NAMES = "status type currency email period traits details milliseconds time_zone parent_order_id refunded_at line_id "
NAMES += "updated_at cancelled_at start_date amount_cents previous_id until event_id quantity price customer_name"
DOCUMENTS = [
    payloads.shopify_order(refunds=[payloads.shopify_refund("4")]),
    payloads.woocommerce_order(refunds=[{"id": 3, "total": "-4"}]),
    payloads.woocommerce_order(billing_period="month", status="cancelled"),
    payloads.stripe("invoice.paid", 1, id="i", amount_paid=5, subscription="s", customer_email="a@b.c"),
    payloads.stripe("charge.refunded", 1, {"amount_refunded": 1}, id="c", amount_refunded=5),
    payloads.stripe("customer.subscription.updated", 1, id="s", canceled_at=payloads.JANUARY),
    payloads.change("u", payloads.order_row(), payloads.order_row(status="cancelled", email="a@b.c")),
    payloads.change("d", payloads.order_row(), None),
    payloads.change("c", None, payloads.order_row(total="B9A="), schema={"total": {"name": "Decimal"}}),
    payloads.order_row(),
]


def damaged_table(rng):
    rows = [line.split(",") for line in dedent(rng.choice(list(CASES.values()))[0]).strip().splitlines()]
    for _ in range(rng.randint(1, 3)):
        if rng.random() < 0.3:
            rows = [[*row, rng.choice(ODD if number else NAMES.split())] for number, row in enumerate(rows)]
        else:
            row = rng.choice(rows)
            row[rng.randrange(len(row))] = rng.choice(NAMES.split() if row is rows[0] else ODD)
    return "\n".join(map(",".join, rows))


def damage(rng, value):
    key = rng.choice([*value, rng.choice(NAMES.split())]) if isinstance(value, dict) else rng.randrange(len(value))
    inner = value.get(key) if isinstance(value, dict) else value[key]
    if inner and isinstance(inner, dict | list) and rng.random() < 0.8:
        damage(rng, inner)
    else:
        value[key] = rng.choice([rng.choice(ODD), rng.choice([None, True, 0, -1.5, 10**30, 1e308, [], [1], {"a": 1}])])


def damaged_documents(rng):
    documents = copy.deepcopy(rng.sample(DOCUMENTS, rng.randint(1, 2)))
    for _ in range(rng.randint(1, 3)):
        damage(rng, rng.choice(documents))
    return documents


def read_damaged(seed):
    """Whether the file was read."""
    rng = random.Random(seed)
    with suppress(UserError):
        return bool(printed(damaged_table(rng) if seed % 2 else damaged_documents(rng)))
    return False


def test_a_damaged_file_is_read_or_refused_with_a_message():
    assert {read_damaged(seed) for seed in range(int(os.environ.get("FUZZ_SEEDS", "400")))} == {True, False}
