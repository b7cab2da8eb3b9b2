"""What a list of customers may be asked for by."""

import re
import unicodedata
from dataclasses import dataclass, fields
from typing import Literal, get_args
from urllib.parse import urlencode

from churn_core.people import WorkState
from churn_core.times import DAY

ListedStage = Literal["at_risk", "slipping", "lapsed", "active", "new", "in_danger", "current", "all"]
"""A stage, or several: `in_danger` is slipping or at risk, and `current` is everyone who has not lapsed."""
Move = Literal["at_risk", "contacted", "came_back", "lapsed", "joined"]
Order = Literal["priority", "value", "days_left", "risk", "expected_spend"]
WORK_STATES: tuple[WorkState, ...] = get_args(WorkState)
NO_OWNER = "-"
NO_CAMPAIGN = " "
"""The filter for contacts that name no campaign. No campaign has this name, since names are trimmed."""
NO_REASON = " "
"""Likewise, the filter for losses with no reason."""
Consent = Literal["", "yes", "not_refused", "no"]
MONTH = 30 * DAY
PHONE_DIGITS = 9
"""A phone number is compared by its last digits, since it may be written with or without a country's code."""
_PLAIN_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "\N{LATIN SMALL LETTER DOTLESS I}": "i", "æ": "ae", "œ": "oe", "þ": "th"}
)
"""Letters that Unicode does not split into a plain letter and an accent."""
_APOSTROPHES = re.compile("['\u2018\u2019\u02bc\u00b4]")


@dataclass(frozen=True)
class Filters:
    stage: ListedStage = "at_risk"
    search: str = ""
    owner: str = ""
    segment: str = ""
    """A segment, written as FIELD=VALUE."""
    min_value: float = 0.0
    min_risk: float = 0.0
    max_days: int | None = None
    alerted: Literal["", "yes", "no"] = ""
    work: WorkState | Literal["all"] = "all"
    sort: Order = "priority"
    moved: Move | Literal[""] = ""
    """Only those to whom this happened in the last seven days."""
    cancelled: Literal["", "voluntary", "involuntary"] = ""
    """Only subscribers who cancelled in this way in the last 30 days."""
    renewal_week: int = 0
    """Only subscribers who renew in this one of the coming weeks, counted from 1."""
    campaign: str = ""
    """Only those who were contacted in this campaign."""
    holdout: bool = False
    """Whether to include the hold-out. It is never in a list that would give away a risk."""
    paid: Literal["", "yes", "no"] = ""
    """Only subscribers who have paid, or only those whose trial has brought no payment."""
    first_time: bool = False
    """Only those who have ordered on one day so far."""
    consent: Consent = ""
    """Only those who have agreed to marketing, those who have not refused it, or those who have."""
    lost_reason: str = ""
    """Only those whom the team last marked as lost for this reason."""

    def query(self) -> str:
        given = {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}
        if self.search:
            given["q"] = given.pop("search")
        return urlencode({"stage": self.stage, "work": self.work} | given)

    @property
    def has_holdout(self) -> bool:
        return self.holdout and self.stage in ("lapsed", "current", "all") and not self.first_time


def searchable(text: str) -> str:
    """The text without its case, accents or apostrophes."""
    if text.isascii():
        return text.lower().replace("'", "")
    letters = unicodedata.normalize("NFKD", _APOSTROPHES.sub("", text.casefold())).translate(_PLAIN_LETTERS)
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def search_patterns(search: str) -> list[str]:
    """The regular expressions that a customer's `searchable` text must all match.

    >>> search_patterns("O'Neill-Lee, Ann #1078")
    ['oneill[- ]?lee', 'ann', '1078']
    """
    text = searchable(search).strip()
    if re.fullmatch(r"[-+.() ]*(\d[-.() ]*){7,}", text, re.ASCII):
        return ["[-./() ]*".join(re.sub(r"\D", "", text).removeprefix("0")[-PHONE_DIGITS:])]
    words = re.findall(r"[^\s,;]+", text) or [text]
    return ["[- ]?".join(map(re.escape, (word.lstrip("#") or word).split("-"))) for word in words if word]
