import json

import pytest

from churn_core.errors import BadEvent, UserError
from churn_io.settings import Settings
from churn_io.sources.json_messages import JsonReader
from tests.harness.files import events_of
from tests.harness.vendor_payloads import JANUARY, change, order_row

PAID, PENDING, CANCELLED = (order_row(status=status) for status in ("paid", "pending", "cancelled"))
ORDER, REFUND = "7 01-01 order 20", "7 01-05 refund 20"
DECIMAL = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}


@pytest.mark.parametrize(
    ("changes", "events"),
    [
        ([change("c", None, PENDING), change("u", None, PAID, 2), change("r", None, PAID, 9)], [ORDER]),
        ([change("u", PAID, CANCELLED, 5)], [ORDER, REFUND]),
        ([change("c", None, PAID), change("u", None, CANCELLED, 5)], [ORDER, REFUND]),
        ([change("d", PAID, None, 5)], [ORDER, REFUND]),
        ([change("c", None, PAID), change("d", {"id": 1}, None, 5)], [ORDER, REFUND]),
        (
            [change("c", None, PAID), change("d", {"id": 1, "customer_id": 0, "created_at": 0}, None, 5)],
            [ORDER, REFUND],
        ),
        ([change("u", PENDING, CANCELLED, 5), change("d", PENDING, None, 6)], []),
        ([change("c", None, PAID), *(change("c", None, PAID | {"id": 2}, 1, t) for t in ("users", "carts"))], [ORDER]),
    ],
    ids=["paid", "cancelled", "no before", "deleted", "only a key", "zeros", "never paid", "other tables"],
)
def test_a_row_is_one_order_once_paid_and_a_refund_once_undone(changes, events):
    assert events_of(changes) == events


@pytest.mark.parametrize(
    ("row", "schema"),
    [
        ({"total": "B9A="}, {"total": DECIMAL}),
        ({"total": {"scale": 2, "value": "B9A="}}, None),
        ({"created_at": 20089}, {"created_at": {"name": "io.debezium.time.Date"}}),
        ({"created_at": 20089}, None),
        ({"created_at": JANUARY * 1000}, {"created_at": {"name": "io.debezium.time.Timestamp"}}),
        ({"created_at": JANUARY * 10**9}, {"created_at": {"name": "io.debezium.time.NanoTimestamp"}}),
        ({"created_at": "2025-01-01T01:00:00+01:00"}, {"created_at": {"name": "io.debezium.time.ZonedTimestamp"}}),
    ],
)
def test_its_decimals_and_time_units(row, schema):
    assert events_of([change("c", None, order_row(**row), schema=schema)]) == [ORDER]


def test_a_decimal_with_no_scale_is_refused_with_the_connectors_setting():
    with pytest.raises(UserError, match=r"decimal\.handling\.mode"):
        events_of([change("c", None, order_row(total="B9A="))])


def test_an_unknown_table_with_amounts_is_refused_until_the_mapping_settles_it():
    changes = [change("c", None, {"id": 1, "rider": 7, "created_at": JANUARY, "total": 20}, table="rides")]
    with pytest.raises(UserError, match="type:rides=order"):
        events_of(changes, column="customer_id=rider")
    assert events_of(changes, mapping=["customer_id=rider", "type:rides=order"]) == [ORDER]


def test_flat_records_a_dump_and_the_changes_of_one_table_agree():
    dump = "id,customer_id,status,total,created_at\n1,7,paid,20.00,2025-01-01 00:00:00+00"
    assert events_of([PAID, PENDING | {"id": 2}]) == events_of(dump, [PAID], [change("r", None, PAID)]) == [ORDER]


def test_a_flat_record_on_a_topic_is_read_by_its_usual_names():
    reader = JsonReader(Settings())
    (message,) = reader.read(json.dumps(PAID).encode())
    assert (message.customer_id, message.order_id, message.amount, message.status) == ("7", "1", 20, "paid")
    with pytest.raises(BadEvent, match="type:retail=order"):
        reader.read(json.dumps(PAID | {"type": "retail"}).encode())
