"""Currencies: every amount is converted to the shop's own as it is read."""

from collections.abc import Mapping
from typing import Any

from churn_core.errors import BadEvent

_WITHOUT_MINOR_UNITS = "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX VND VUV XAF XOF XPF"
_IN_THOUSANDTHS = "BHD IQD JOD KWD LYD OMR TND"
_MINOR_UNITS = dict.fromkeys(_WITHOUT_MINOR_UNITS.split(), 1) | dict.fromkeys(_IN_THOUSANDTHS.split(), 1000)


def minor_units(code: str) -> int:
    """How many minor units, such as cents, make one whole unit of a currency, by ISO 4217."""
    return _MINOR_UNITS.get(code, 100)


def total_in_words(amount: float, currency: str | None) -> str:
    """A sum of money. Where the shop has named no currency, the cents tell it from a count.

    >>> total_in_words(1234.25, "EUR"), total_in_words(19, None)
    ('1,234 EUR', '19.00')
    """
    return f"{amount:,.0f} {currency}" if currency else f"{amount:,.2f}"


class Currencies:
    def __init__(self, own: str | None = None, rates: Mapping[str, float] | None = None) -> None:
        """`rates` gives the worth of one unit of each other currency. With no `own`, the first currency in which an
        order is paid is taken for the shop's. That suits files, which are refused whole if they mix currencies."""
        self.own = own
        self._rates = rates or {}

    def note_payment(self, event: Any) -> None:
        self.own = event.currency

    def rate(self, code: str) -> float | None:
        return 1.0 if not code or code == self.own else self._rates.get(code)

    def require_rate(self, code: str) -> float:
        if (rate := self.rate(code) if self.own else 1.0) is None:
            raise BadEvent(
                "other_currency",
                f"amounts in {code} cannot be added to those in {self.own}. Set CURRENCY to the shop's own, and RATES "
                f"to the worth of each other, as in --currency {self.own} --rates {code}=RATE",
            )
        return rate
