"""Which column of a table holds which field, and what sort of table it is."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

from xxhash import xxh32_hexdigest

from churn_core.errors import UserError
from churn_core.events.message import Message
from churn_io.settings import Kind, Settings
from churn_io.sources.vendors import Layout, vendors

_CURRENCIES = (
    "USD EUR GBP JPY CAD AUD NZD CHF SEK NOK DKK ISK PLN CZK HUF RON INR CNY HKD SGD TWD KRW BRL MXN ZAR ILS AED"
)
CURRENCY_CODES = _CURRENCIES.split()
"""The codes that are looked for at the end of a column's name. In a cell, any three capitals are a code."""
EMAILS = (
    "email emailaddress customeremail billingemail buyeremail useremail purchaseemail contactemail clientemail "
    "payeremail memberemail customeremailaddress"
)
BAGS = ("properties", "eventproperties", "props", "params", "eventparams", "attributes", "data", "payload")
"""The objects in which a record keeps what it has to say, such as its amount."""
ORDER_TOTALS = "ordertotal grandtotal orderamount ordervalue totalamount totalprice ordertotalinctax totalinctax"

# For each field, its usual names in falling order of certainty. A name may be a regular expression. Two columns of one
# rank are ambiguous.
NAMES = {
    "customer_id": (
        "customerid customerno customernumber customerref custid userid clientid accountid memberid buyerid "
        "subscriberid householdid shopperid kundennummer appuserid msno",
        "customercode customerkey customeruuid clientnumber clientcode accountcode id(customer|client|user|member)",
        f"customer client user buyer kunde {EMAILS}",
        "distinctid buyeruserid (contact|patient|donor|guest|payer|student|player)(id|number)",
        "customername contactname clientname customerfullname",
    ),
    "email": ("customeremail", EMAILS),
    "name": ("customername", "fullname clientname buyername billingname billtoname contactname"),
    "phone": ("customerphone", "phone phonenumber telephone mobile", "billingphone"),
    "marketing_consent": ("(buyer)?accepts(email)?marketing (email)?marketing(consent|optin) newsletteroptin",),
    "opted_out": ("donotcontact (email|marketing)optout",),
    "last_bought": ("lineitemname productname producttitle", "itemname itemtitle", "product"),
    "plan": ("planname plannickname", "plan", "planid plancode"),
    "owner": ("owner",),
    "first_name": ("firstname customerfirstname", "billingfirstname"),
    "last_name": ("lastname customerlastname", "billinglastname"),
    "timestamp": (
        "timestamp eventtimestamp(ms)? order(purchase)?timestamp orderdatetime",
        "orderdate invoicedate purchasedate transactiondate eventtime eventdate orderedat bestelldatum",
        "date datetime createdat created datecreated createddate datum",
        "time paidat processedat ordertime day",
        "paymentdate chargedate datepaid paiddate placedat occurredat createdon",
        "saledate purchasedat billedat dateplaced orderchargeddate",
    ),
    "time_of_day": ("time ordertime invoicetime purchasetime transactiontime timeofday uhrzeit",),
    "time_zone": ("timezone tz",),
    "type": ("eventtype eventname", "type event", "transactiontype"),
    "event_id": ("eventid",),
    "order_id": (
        "orderid ordernumber orderno invoiceno invoiceid invoicenumber transactionid",
        "order invoice basketid id(order|invoice)",
        "incrementid chargeid paymentid purchaseid",
        "id",
    ),
    "parent_order_id": ("parentorderid originalorderid refundedorderid originaltransactionid refundedtransactionid",),
    "line_id": ("lineid lineitemid orderitemid orderlineid invoicelineid", "linenumber lineno", "id"),
    "amount": (
        ORDER_TOTALS,
        "amount total betrag",
        "linetotal netsales totalsales sales revenue salesvalue value",
        "paymentvalue actualamountpaid totalpaid chargedamount purchaseamount saleamount invoicetotal",
        "subtotal grosssales",
        "totalcollected amountpaid paidamount paymentamount transactionamount lineamount planamount gross",
    ),
    "unit_price": ("unitprice itemprice priceeach", "price", "unitamount (plan|subscription)(unit)?(price|cost|fee)"),
    "quantity": ("quantity qty menge", "units items itemcount", "totalquantity totalqtyordered planquantity"),
    "currency": ("currency currencycode ordercurrency ordercurrencycode währung",),
    "status": (
        "financialstatus paymentstatus paymentstate transactionstatus chargestatus invoicestatus",
        "orderstatus orderstate subscriptionstatus poststatus",
        "status",
    ),
    "order_status": ("orderstatus orderstate", "status"),
    "paid": ("paid ispaid",),
    "paid_at": ("paidat datepaid paiddate paymentdate paidon fullypaidondate statustransitionspaidat",),
    "captured": ("captured iscaptured",),
    "livemode": ("livemode islive(mode)? isprod(uction)?", "environment env"),
    "is_test": (
        "is(test|sandbox) (is)?(test|sandbox)(mode|order|purchase|transaction|payment|flag|data|event)",
        "test sandbox",
        "(is)?(test|sandbox|demo)(user|account|customer) isdemo",
    ),
    "valid": ("(is)?valid(flag|order|transaction|payment|purchase)? (is|payment)?success(ful)?",),
    "invalid": ("(is)?invalid (is)?deleted isduplicate", "fivetrandeleted"),
    "is_trial": ("(is|in)?(free)?trial(period|purchase|flag)?", "periodtype"),
    "is_refund": ("is(refund|return) (refund|return)flag",),
    "is_cancel": ("iscancel(lation)? cancel(flag)?",),
    "refunded": ("(is)?fullyrefunded", "(is)?refunded"),
    "reason": ("(cancel|cancell?ation|churn)reason(code)? cancellationdetailsreason",),
    "paused_at": ("pausedat pausedate pausedon",),
    "resumed_at": ("resumedat resumedate resumedon",),
    "cancelled": ("iscancelled iscanceled isvoid isvoided", "cancelled canceled voided"),
    "cancelled_at": (
        "cancelrequestedat cancellationrequestedat",
        "cancelledat canceledat",
        "cancelleddate canceleddate canceldate cancellationdate datecancelled datecanceled cancelledon canceledon "
        "churndate churnedat",
    ),
    "updated_at": ("updatedat dateupdated datemodified modifiedat lastmodified lastupdated updated modified",),
    "version": (
        "(row|record|order)?(version|revision)(no|number)?",
        "(dbt)?(valid|effective)from fivetranstart",
        ".*(updated|modified|changed|synced|loaded|extracted|emitted|ingested|exported|snapshot)(at|on|date|time|ts)?",
    ),
    "current": ("fivetranactive is(current|latest)(version|row|record)? currentflag",),
    "deleted_at": ("(deleted|voided)(at|on|date) date(deleted|voided)",),
    "failed_at": ("(payment)?(failed|declined)(at|on|date)",),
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
        "billingperiod (plan|subscription)?interval billingcycle billingfrequency",
        "billinginterval period frequency",
    ),
    "period_count": ("intervalcount chargeintervalfrequency", "orderintervalfrequency billinginterval billingperiod"),
    "traits": ("traits",),
    "previous_id": ("previousid",),
    **dict.fromkeys(("milliseconds", "details", "campaign", "note", "until", "by", "action_id", "restarts"), ()),
}
REQUIRED = ("customer_id", "timestamp")
_ABOVE_OUR_NAME = {"customer_id": "customeruniqueid uniquecustomerid", "event_id": "insertid"}
"""Beside one of these, a column with our own name for the field is a counter, or is new for every order."""
_IN_BAGS = (*REQUIRED, "event_id", "order_id", "amount", "unit_price", "quantity", "currency", "livemode", "is_test")
_OF_MEMBERS = re.compile("plan|subscri|member|renew|expir|trial|mrr")
_NEVER_GUESSED = (*REQUIRED, "amount", "order_id", "status", "currency", "time_zone")
_PLANS = frozenset({"plan", "planid", "planname", "mrr", "currentperiodend", "nextchargedate", "nextbillingat"})
_BESIDE_PAID_AT = {"status", "cancelled", "cancelled_at", "deleted_at", "failed_at"}
_UNITS = ("utc", "gmt", "cents", "pence", "micros", r"minor(?:[\W_]?units)?", *CURRENCY_CODES)
_UNIT = re.compile(rf"(?:[\W_]+in)?[\W_]+({'|'.join(_UNITS)})\W*$", re.I)

SEGMENT = "segment:"
"""With a column's name after it, this is the field of a column that is kept as a segment."""
_SET_ASIDE = ("unused", "segment")


class Undecided(UserError):
    """The names alone do not say which column holds a field. `places` are those that fit equally well, if any do."""

    def __init__(self, field: str, places: list[int], message: str) -> None:
        super().__init__(message)
        self.field = field
        self.places = places


def is_among(key: str, names: str) -> bool:
    return bool(key and _pattern_of(names).fullmatch(key))


@cache
def _pattern_of(names: str) -> re.Pattern[str]:
    return re.compile(names.replace(" ", "|"))


def inner_key(name: str) -> str:
    """The key of what a bag holds: `properties.$revenue` is `revenue`. It is empty for any other column."""
    bag, _, inner = name.partition(".")
    return _parts_of(inner)[0] if key_of(bag) in BAGS else ""


def ranks_of(field: str, header: list[str], free: Sequence[int]) -> list[list[int]]:
    """The columns whose names fit a field, in groups from the best fit to the worst."""
    keys = {place: _parts_of(header[place])[0] for place in free}
    inner = {place: key for place in free if field in _IN_BAGS and (key := inner_key(header[place]))}
    above = _ABOVE_OUR_NAME.get(field, "")
    groups = [
        [place for place in free if is_among(inner.get(place, keys[place]), above)],
        # A plain `status` may be that of the delivery, so a payment's status comes before it.
        [place for place in free if header[place] == field != "status"],
        *([p for p, key in each.items() if is_among(key, rank)] for each in (keys, inner) for rank in NAMES[field]),
    ]
    return [group for group in groups if group]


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
    """The column that `--column` names for each field. The last word on a field, or on setting a column aside, wins.

    >>> column_options(Settings.only(column=["status=State", "segment=State", "unused=Net", "amount=Net"]))
    {'segment:State': 'State', 'amount': 'Net'}
    """
    chosen = dict[str, str]()
    for field, equals, name in (map(str.strip, pair.partition("=")) for pair in settings.column):
        if not equals or field not in (*NAMES, *_SET_ASIDE):
            raise UserError(f"--column takes FIELD=NAME, where FIELD is one of {', '.join([*NAMES, *_SET_ASIDE])}.")
        aside = field in _SET_ASIDE
        chosen = {other: each for other, each in chosen.items() if each != name or not (aside or ":" in other)}
        chosen[f"{field}:{name}" if aside else field] = name
    return chosen


def header_key(header: list[str]) -> str:
    """The key under which answers are remembered. The order of the columns makes no difference to it."""
    return "header:" + xxh32_hexdigest("\n".join(sorted(filter(None, header))).encode(errors="replace"))


def named_columns(settings: Settings) -> dict[str, str]:
    """The column that the user named for each field, by the mapping or by `--column`, which comes first."""
    return {field: name for field, name in settings.mapping.items() if field in NAMES} | column_options(settings)


def layout_of(header: list[str]) -> Layout | None:
    keys = {_parts_of(name)[0] for name in header}
    layouts = (layout for vendor in vendors().values() for layout in vendor.exports)
    return next((each for each in layouts if all(keys & set(names.split()) for names in each.marks)), None)


def header_fit(header: list[str], settings: Settings) -> int:
    """How many of the required fields these names give."""
    keys = {_parts_of(name)[0] for name in header} | set(map(key_of, header))
    if layout_of(header):
        return len(REQUIRED)
    named = named_columns(settings)
    return sum(
        any(
            is_among(key, " ".join([*NAMES[field], _ABOVE_OUR_NAME.get(field, "")]))
            or key == key_of(named.get(field, ""))
            for field in fields
            for key in keys - {""}
        )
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
    def only_ours(self) -> bool:
        """Whether the table is in churnwatch's own form, and has no other column."""
        return self.ours and set(self.header) <= {*NAMES, *Message.__struct_fields__}

    @cached_property
    def may_reuse_numbers(self) -> bool:
        """Whether orders are known only by a number that may come again. An event id that comes again is a repeat."""
        return "order_id" in self and not ("event_id" in self or self.layout or self.only_ours)

    @cached_property
    def taken(self) -> set[int]:
        """The columns that have a role, or that the user has said are unused."""
        unused = {key_of(name) for field, name in self.named.items() if field.startswith("unused:")}
        return {*self.places.values(), *(place for place, name in enumerate(self.header) if key_of(name) in unused)}

    @cached_property
    def segments(self) -> list[str]:
        return [field for field in self.places if field.startswith(SEGMENT)]

    @property
    def is_log(self) -> bool:
        """Whether the table is a log of events, where things that are no sale may have a price. In a ledger, every
        row moves money."""
        return self.ours or self.kind == "activity" or self.key("type") in ("eventname", "event")

    @cached_property
    def of_members(self) -> bool:
        """Whether the rows are about subscriptions, so that to cancel is to leave and not to take an order back."""
        return any(_OF_MEMBERS.search(key_of(name)) for name in self.header)

    @cached_property
    def of_invoices(self) -> bool:
        """Whether the rows are invoices that say when they were paid, which may be long after they were issued."""
        due = any(is_among(key_of(name), "due(date|at|on) datedue") for name in self.header)
        due = due or bool(self.layout and "paid_at" in self.layout.columns)
        return due and "paid_at" in self and "timestamp" not in self.named

    def __str__(self) -> str:
        return ", ".join(f"{field} = {self.name(field)}" for field in self.places)


def find_columns(header: list[str], settings: Settings, kind: Kind | None = None) -> Columns:
    """If the settings name a column that this table lacks, the field is found by its usual names, as another table
    may have the column."""
    keys = [_parts_of(name)[0] for name in header]
    plain_keys = list(map(key_of, header))
    layout = layout_of(header)
    places = dict[str, int]()
    named = dict[str, str]()
    for field, name in named_columns(settings).items():
        if name and name in header:
            places[field] = header.index(name)
        elif key_of(name) and key_of(name) in plain_keys:
            places[field] = plain_keys.index(key_of(name))
        if field in places or not name:
            named[field] = name
    for field in NAMES:
        if field not in named:
            free = [index for index in range(len(keys)) if index not in places.values()]
            if layout and field in layout.columns:
                choices = [[place for place in free if keys[place] == key] for key in layout.columns[field].split()]
            else:
                choices = ranks_of(field, header, free)
            if (place := _choose(field, next(filter(None, choices), []), header)) is not None:
                places[field] = place

    places = {field: place for field, place in places.items() if not field.startswith("unused:")}
    columns = Columns(header, places, named, layout, "sales")
    columns = Columns(header, places, named, layout, kind or settings.kind or _kind_of(columns, keys))
    _drop_unused(columns)
    for field in REQUIRED:
        if field not in places and not (field == "customer_id" and columns.kind == "refunds"):
            if lacking := column_options(settings).get(field):
                raise UserError(f"there is no column {lacking!r} among {', '.join(header):.300}")
            advice = f"Name it with --column '{field}=NAME'"
            if field == "timestamp":
                advice += ". A table with one row for each customer, and no events, holds their details"
            raise Undecided(field, [], f"no {field} column among {', '.join(header):.300}. {advice}")
    return columns


def _choose(field: str, places: list[int], header: list[str]) -> int | None:
    # When two columns hold one value, prefer the time that is in UTC, or else the column whose name has no unit.
    if len(places) == 1 or (places and field == "version"):
        return places[0]
    for units in (("utc", "gmt"), ("",)):
        if len(preferred := [place for place in places if _parts_of(header[place])[1] in units]) == 1:
            return preferred[0]
    if len(with_tax := [place for place in places if re.search(r"\bincl?\W+tax", header[place], re.I)]) == 1:
        return with_tax[0]
    if len(places) > 1 and field in _NEVER_GUESSED:
        names = " and ".join(repr(header[place]) for place in places[:10])
        advice = f"Choose with --column '{field}={header[places[0]]}'"
        raise Undecided(field, places, f"{names} could each be the {field}. {advice}")
    return None


def _kind_of(columns: Columns, keys: list[str]) -> Kind:
    if "started_at" in columns.named:
        return "subscriptions" if "started_at" in columns else "sales"
    if columns.layout:
        return columns.layout.kind
    of_orders = "order_id" in columns and columns.key("order_id") != "id"
    if of_orders and "type" not in columns:
        about_refunds = any("refund" in key for key in keys) and "customer_id" not in columns
        return "refunds" if about_refunds or keys[0] == "refundid" else "sales"
    ends = "cancelled_at" in columns or "ended_at" in columns
    dated_otherwise = "timestamp" in columns and "created" not in columns.key("timestamp")
    starts = "started_at" in columns and ("subscription_id" in columns or "timestamp" not in columns)
    planned = "period" in columns or not _PLANS.isdisjoint(keys) or keys[0] == "subscriptionid"
    return "subscriptions" if ends and (starts or planned) and not (of_orders or dated_otherwise) else "sales"


def _drop_unused(columns: Columns) -> None:
    places = columns.places
    unused = ["unit_price"] if "amount" in columns else []
    if columns.kind == "subscriptions":
        moves = {"started_at": "timestamp"} | ({} if "subscription_id" in columns else {"order_id": "subscription_id"})
        unused += ["type", "event_id", "order_id", "line_id", "refunded_at", "refund_amount", "paid", "order_status"]
        unused += ["is_trial", "is_refund", "is_cancel", "refunded", "last_bought", "valid", "failed_at", "deleted_at"]
        if columns.key("current") in ("iscurrent", "currentflag"):
            # A subscription that is not current may be one that has ended.
            unused.append("current")
        recurring = [place for place, name in enumerate(columns.header) if _parts_of(name)[0] in ("mrr", "arr")]
        if recurring and not ("amount" in columns or "unit_price" in columns or "amount" in columns.named):
            places["amount"] = recurring[0]
    else:
        moves = {"refunded_at": "timestamp", "refund_amount": "amount"} if columns.kind == "refunds" else {}
        if "refund_amount" in moves and "refund_amount" in columns:
            unused.append("unit_price")
        unused += ["started_at", "ended_at", "paused_at", "resumed_at"]
        if "is_cancel" in columns and not (
            columns.of_members or places.keys() & {"cancelled"} or "is_cancel" in columns.named
        ):
            moves["is_cancel"] = "cancelled"
    if columns.kind != "sales" or not (places.keys() & _BESIDE_PAID_AT or columns.of_invoices):
        unused.append("paid_at")
    places |= {new: places.pop(old) for old, new in moves.items() if old in places}
    if "event_id" in columns and columns.key("order_id") == "id" and not columns.layout:
        unused.append("order_id")
    if "order_id" not in columns or "order_id" in unused:
        unused += ["line_id", "version"]
    if "status" in columns:
        unused.append("failed_at")
    if "type" not in columns:
        unused += ["campaign", "note", "until", "by", "action_id", "details", "previous_id"]
    for field in set(unused) - set(columns.named):
        places.pop(field, None)
