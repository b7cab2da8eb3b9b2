"""The packed form of an event: one fixed-size row, or one row for each trait of a profile."""

import re
import struct
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest, xxh32_intdigest

from churn_core.arrays import Structs
from churn_core.errors import BadEvent
from churn_core.events.message import MAX_NUMBER, MAX_TEXT_CHARS

ORDER, REFUND, INTERACTION, SIGNUP, CANCEL, TRAIT, CONTACT = range(7)
"""The kinds of row. A contact is something that the shop did, and never counts as the customer's activity."""

ROW = np.dtype(
    [
        ("time", "<i8"),
        ("id", "<u8"),  # hash of the event id
        ("name", "<u4"),  # hash of the type, or of the trait's name
        ("amount", "<f4"),  # for a trait: its value, if that is a number
        ("quantity", "<f4"),  # for a trait: its `value_code`
        ("kind", "u1"),
        ("ignored", "?"),  # kept in the window, but not shown to the model
    ]
)
pack_row = struct.Struct("<qQIffBx").pack

MAX_TRAITS = 64

_KINDS = {"order": ORDER, "refund": REFUND, "signup": SIGNUP, "cancel": CANCEL, "profile": TRAIT}
_SIGNUP_SPELLINGS = {"sign_up", "sign-up", "sign up", "signed up"}
_CHANNEL = r"(campaign|marketing|newsletter|promo|e?mail|sms|push|notification)"
_DONE_BY_THE_SHOP = re.compile(
    rf"contacted|campaign|newsletter|(campaign|marketing|promo)e?mail"
    rf"|{_CHANNEL}+(sent|delivered|bounced|received)|(sent|received){_CHANNEL}+"
)


def classify(event_type: str) -> tuple[int, str]:
    """A type's kind and its canonical name. The types with a meaning of their own match in any case."""
    lower = unicodedata.normalize("NFKC", event_type).lower().rstrip(".")
    lower = "signup" if lower in _SIGNUP_SPELLINGS else lower
    if lower in _KINDS:
        return _KINDS[lower], lower
    return CONTACT if _DONE_BY_THE_SHOP.fullmatch(re.sub(r"[\W_]", "", lower)) else INTERACTION, event_type


def with_contacts(rows: Structs, names: Mapping[int, str]) -> Structs:
    """Stored rows, with the shop's own actions marked as contacts. Format 1 stored those as interactions."""
    codes = [code for code, name in names.items() if classify(name)[0] == CONTACT]
    rows["kind"][(rows["kind"] == INTERACTION) & np.isin(rows["name"], codes)] = CONTACT
    return rows


def type_code(event_type: str) -> int:
    return xxh32_intdigest(event_type.encode())


def trait_code(trait: str) -> int:
    return xxh32_intdigest(trait.encode(), seed=1)


def value_code(text: str) -> int:
    """A positive code for a trait's value, small enough to be exact as a float32."""
    return xxh32_intdigest(text.encode()) % (2**24 - 1) + 1


def row_id(event_id: str, content: bytes, salt: int = 0) -> int:
    """An event with no id is known by its content."""
    return xxh3_64_intdigest(event_id.encode() or content, salt)


def read_trait(trait: str, value: Any) -> tuple[float, int, str]:
    """A trait's number, signed code and text. The code is negative for words, and zero for "unset"."""
    text = "" if value is None else str(value).strip()[:MAX_TEXT_CHARS]
    if text.lower() in ("true", "false"):
        text = text.lower()
    if not text:
        return 0.0, 0, text
    try:
        number = float(text)
    except ValueError:
        return 0.0, -value_code(text), text
    if abs(number) <= MAX_NUMBER:
        text = f"{number:.15g}"
        return number, value_code(text), text
    if isinstance(value, float) and not np.isfinite(value):
        raise BadEvent("bad_number", f"trait {trait!r} is not a finite number")
    return 0.0, -value_code(text), text
