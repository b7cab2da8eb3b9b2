"""Which column of a table holds which field, and what sort of table it is."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from churn_core.errors import UserError
from churn_io.settings import Settings
from churn_io.sources.vendors import Layout, vendors

_CURRENCIES = (
    "USD EUR GBP JPY CAD AUD NZD CHF SEK NOK DKK ISK PLN CZK HUF RON INR CNY HKD SGD TWD KRW BRL MXN ZAR ILS AED"
)
CURRENCY_CODES = _CURRENCIES.split()
"""The codes that are looked for at the end of a column's name. In a cell, any three capitals are a code."""
EMAILS = "email emailaddress customeremail billingemail buyeremail useremail"
ORDER_TOTALS = "ordertotal grandtotal orderamount ordervalue totalamount totalprice ordertotalinctax totalinctax"

# For each field, its usual names in falling order of certainty. Two columns of one rank are ambiguous.
NAMES = {
    "customer_id": (
        "customerid customerno customernumber customerref custid userid clientid accountid memberid buyerid "
        "subscriberid householdid shopperid kundennummer",
        "customercode customerkey customeruuid clientnumber clientcode accountcode",
        f"customer client user buyer kunde {EMAILS}",
        "customername",
    ),
    "email": ("customeremail", EMAILS),
    "name": ("customername", "fullname clientname buyername billingname billtoname"),
    "first_name": ("firstname customerfirstname", "billingfirstname"),
    "last_name": ("lastname customerlastname", "billinglastname"),
    "timestamp": (
        "timestamp eventtimestamp ordertimestamp orderdatetime",
        "orderdate invoicedate purchasedate transactiondate eventtime eventdate orderedat bestelldatum",
        "date datetime createdat created datecreated createddate datum",
        "time paidat processedat ordertime day",
        "paymentdate chargedate datepaid paiddate placedat occurredat createdon",
    ),
    "time_of_day": ("time ordertime invoicetime timeofday uhrzeit",),
    "time_zone": ("timezone tz",),
    "type": ("eventtype eventname", "type event", "transactiontype"),
    "event_id": ("eventid",),
    "order_id": (
        "orderid ordernumber orderno invoiceno invoiceid invoicenumber transactionid",
        "order invoice basketid",
        "incrementid chargeid paymentid",
        "id",
    ),
    "parent_order_id": ("parentorderid originalorderid refundedorderid originaltransactionid refundedtransactionid",),
    "line_id": ("lineid lineitemid orderitemid orderlineid invoicelineid", "linenumber lineno", "id"),
    "amount": (
        ORDER_TOTALS,
        "amount total betrag",
        "linetotal netsales totalsales sales revenue salesvalue value",
        "subtotal grosssales",
        "totalcollected amountpaid paidamount paymentamount transactionamount lineamount planamount gross",
    ),
    "unit_price": ("unitprice itemprice priceeach", "price", "unitamount planunitprice planprice"),
    "quantity": ("quantity qty menge", "units items itemcount", "totalquantity totalqtyordered planquantity"),
    "currency": ("currency currencycode ordercurrency ordercurrencycode währung",),
    "status": (
        "financialstatus paymentstatus paymentstate transactionstatus chargestatus invoicestatus",
        "orderstatus orderstate subscriptionstatus poststatus",
        "status",
    ),
    "order_status": ("orderstatus orderstate", "status"),
    "paid": ("paid ispaid",),
    "paid_at": ("paidat datepaid paiddate paymentdate paidon",),
    "captured": ("captured iscaptured",),
    "livemode": ("livemode islive",),
    "is_test": ("istest testmode testorder istestorder", "test sandbox"),
    "cancelled": ("iscancelled iscanceled isvoid isvoided", "cancelled canceled voided"),
    "cancelled_at": (
        "cancelrequestedat cancellationrequestedat",
        "cancelledat canceledat",
        "cancelleddate canceleddate canceldate cancellationdate datecancelled datecanceled cancelledon canceledon "
        "churndate churnedat",
    ),
    "updated_at": ("updatedat dateupdated datemodified modifiedat lastmodified lastupdated updated modified",),
    "refunded_at": ("refundedat refundeddate refunddate daterefunded refundedon",),
    "refund_amount": ("amountrefunded refundedamount refundamount totalrefunded totalrefunds refundvalue",),
    "subscription_id": ("subscriptionid",),
    "started_at": (
        "startdate startedat subscriptionstart subscriptionstartdate subscribedat",
        "start activatedat signupdate",
    ),
    "ended_at": ("endedat enddate subscriptionend subscriptionenddate", "end"),
    "period": (
        "billingperiodunit intervalunit chargeintervalunit orderintervalunit",
        "billingperiod interval planinterval billingcycle billingfrequency",
        "billinginterval period frequency",
    ),
    "period_count": ("intervalcount chargeintervalfrequency", "orderintervalfrequency billinginterval billingperiod"),
    "traits": ("traits",),
    "previous_id": ("previousid",),
    **dict.fromkeys(("milliseconds", "details", "campaign", "note", "until"), ()),
}
REQUIRED = ("customer_id", "timestamp")
_NEVER_GUESSED = (*REQUIRED, "amount", "order_id", "status", "currency", "time_zone")
_PLANS = frozenset({"plan", "planid", "planname", "mrr", "currentperiodend", "nextchargedate", "nextbillingat"})
_UNITS = ("utc", "gmt", "cents", "pence", r"minor(?:[\W_]?units)?", *CURRENCY_CODES)
_UNIT = re.compile(rf"(?:[\W_]+in)?[\W_]+({'|'.join(_UNITS)})\W*$", re.I)

Kind = Literal["events", "subscriptions", "refunds"]


def key_of(name: str) -> str:
    """A header with no case, punctuation or bracketed unit: `Total (EUR)` is `total`."""
    return re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", name[:256].lower())


@lru_cache(4096)
def _parts_of(name: str) -> tuple[str, str]:
    """A header's key, and the unit at its end if it has one, as `amount_cents` and `totalUsd` do."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:256])
    match = _UNIT.search(words)
    return (key_of(words[: match.start()]), match[1].lower()) if match else (key_of(name), "")


def column_options(settings: Settings) -> dict[str, str]:
    overrides = {}
    for field, equals, name in (pair.partition("=") for pair in settings.column):
        if not equals or field.strip() not in NAMES:
            raise UserError(f"--column takes FIELD=NAME, where FIELD is one of {', '.join(NAMES)}.")
        overrides[field.strip()] = name.strip()
    return overrides


def named_columns(settings: Settings) -> dict[str, str]:
    """The column that the user named for each field, by the mapping or by `--column`, which comes first."""
    return {field: name for field, name in settings.mapping.items() if field in NAMES} | column_options(settings)


def _layout_of(keys: set[str]) -> Layout | None:
    layouts = (layout for vendor in vendors().values() for layout in vendor.exports)
    return next((each for each in layouts if all(keys & set(names.split()) for names in each.marks)), None)


def header_fit(header: list[str], settings: Settings) -> int:
    """How many of the required fields these names give."""
    keys = {_parts_of(name)[0] for name in header} | set(map(key_of, header))
    if _layout_of(keys):
        return len(REQUIRED)
    named = named_columns(settings)
    return sum(
        any(keys & ({*" ".join(NAMES[field]).split(), key_of(named.get(field, ""))} - {""}) for field in fields)
        for fields in (["customer_id"], ["timestamp", "started_at"])
    )


@dataclass(frozen=True)
class Columns:
    header: list[str]
    places: dict[str, int]
    named: Mapping[str, str]
    """The column that the user named for each field. An empty name means that the field is not read."""
    layout: Layout | None
    kind: Kind

    def __contains__(self, field: str) -> bool:
        return field in self.places

    def name(self, field: str) -> str:
        return self.header[self.places[field]] if field in self.places else ""

    def key(self, field: str) -> str:
        return _parts_of(self.name(field))[0]

    def unit(self, field: str) -> str:
        return _parts_of(self.name(field))[1]

    @property
    def ours(self) -> bool:
        """Whether the table is in churnwatch's own form."""
        return all(self.name(field) == field for field in REQUIRED)

    @property
    def is_log(self) -> bool:
        """Whether the table is a log of events, where things that are no sale may have a price. In a ledger, every
        row moves money."""
        return self.ours or self.key("type") in ("eventname", "event")

    def __str__(self) -> str:
        return ", ".join(f"{field} = {self.name(field)}" for field in self.places)


def find_columns(header: list[str], settings: Settings, kind: Kind | None = None) -> Columns:
    """If the settings name a column that this table lacks, the field is found by its usual names, as another table
    may have the column."""
    keys = [_parts_of(name)[0] for name in header]
    plain_keys = list(map(key_of, header))
    layout = _layout_of(set(keys))
    places = dict[str, int]()
    named = dict[str, str]()
    for field, name in named_columns(settings).items():
        if name and name in header:
            places[field] = header.index(name)
        elif key_of(name) and key_of(name) in plain_keys:
            places[field] = plain_keys.index(key_of(name))
        if field in places or not name:
            named[field] = name
    for field, usual in NAMES.items():
        if field not in named:
            ranks = layout.columns[field].split() if layout and field in layout.columns else usual
            free = [index for index in range(len(keys)) if index not in places.values()]
            # A plain `status` may be that of the delivery, so a payment's status comes before it.
            exact = [i for i in free if header[i] == field and field != "status" and ranks is usual]
            choices = [exact, *([i for i in free if keys[i] in rank] for rank in map(str.split, ranks))]
            if (place := _choose(field, next(filter(None, choices), []), header)) is not None:
                places[field] = place

    columns = Columns(header, places, named, layout, "events")
    columns = Columns(header, places, named, layout, kind or _kind_of(columns, keys))
    _drop_unused(columns)
    for field in REQUIRED:
        if field not in places and not (field == "customer_id" and columns.kind == "refunds"):
            if lacking := column_options(settings).get(field):
                raise UserError(f"there is no column {lacking!r} among {', '.join(header):.300}")
            raise UserError(f"no {field} column among {', '.join(header):.300}. Name it with --column '{field}=NAME'")
    return columns


def _choose(field: str, places: list[int], header: list[str]) -> int | None:
    # When two columns hold one value, prefer the time that is in UTC, or else the column whose name has no unit.
    if len(places) == 1:
        return places[0]
    for units in (("utc", "gmt"), ("",)):
        if len(preferred := [place for place in places if _parts_of(header[place])[1] in units]) == 1:
            return preferred[0]
    if len(with_tax := [place for place in places if re.search(r"\bincl?\W+tax", header[place], re.I)]) == 1:
        return with_tax[0]
    if len(places) > 1 and field in _NEVER_GUESSED:
        names = " and ".join(repr(header[place]) for place in places[:10])
        raise UserError(f"{names} could each be the {field}. Choose with --column '{field}={header[places[0]]}'")
    return None


def _kind_of(columns: Columns, keys: list[str]) -> Kind:
    if "started_at" in columns.named:
        return "subscriptions" if "started_at" in columns else "events"
    if columns.layout:
        return columns.layout.kind
    of_orders = "order_id" in columns and columns.key("order_id") != "id"
    if of_orders and "type" not in columns:
        about_refunds = any("refund" in key for key in keys) and "customer_id" not in columns
        return "refunds" if about_refunds or keys[0] == "refundid" else "events"
    ends = "cancelled_at" in columns or "ended_at" in columns
    dated_otherwise = "timestamp" in columns and "created" not in columns.key("timestamp")
    starts = "started_at" in columns and ("subscription_id" in columns or "timestamp" not in columns)
    planned = "period" in columns or not _PLANS.isdisjoint(keys) or keys[0] == "subscriptionid"
    return "subscriptions" if ends and (starts or planned) and not (of_orders or dated_otherwise) else "events"


def _drop_unused(columns: Columns) -> None:
    places = columns.places
    unused = ["unit_price"] if "amount" in columns else []
    if columns.kind == "subscriptions":
        moves = {"started_at": "timestamp"} | ({} if "subscription_id" in columns else {"order_id": "subscription_id"})
        unused += ["type", "event_id", "order_id", "line_id", "refunded_at", "refund_amount", "paid", "order_status"]
    else:
        moves = {"refunded_at": "timestamp", "refund_amount": "amount"} if columns.kind == "refunds" else {}
        unused += ["started_at", "ended_at"]
    if columns.kind != "events" or not places.keys() & {"status", "cancelled", "cancelled_at"}:
        unused.append("paid_at")
    places |= {new: places.pop(old) for old, new in moves.items() if old in places}
    if "event_id" in columns and columns.key("order_id") == "id" and not columns.layout:
        unused.append("order_id")
    if "order_id" not in columns or "order_id" in unused:
        unused.append("line_id")
    if "type" not in columns:
        unused += ["campaign", "note", "until", "details", "previous_id"]
    for field in set(unused) - set(columns.named):
        places.pop(field, None)
