"""The weekly mail: each owner's open list, and the manager's summary. Both say what the console's pages say.

`deliver` runs this in a process of its own, since the customer table takes much memory. Nothing is kept of a mail but
its id, so each try lists the customers as they stand then.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

import msgspec

from churn_core.errors import UserError
from churn_core.people import name_key
from churn_io.clock import wall_clock
from churn_io.settings import Settings
from churn_io.table.filters import Filters
from churn_io.table.rows import Row
from churnwatch.console.pages import _templates
from churnwatch.console.views import Views
from stream_app.delivery.database import open_database
from stream_app.delivery.destinations import mailboxes_of
from stream_app.delivery.routes import Route
from stream_app.delivery.smtp import MailServer, addresses_in
from stream_app.delivery.weekly import NOT_SENT, last_due

MOST_ROWS = 5000
"""A longer list is cut here, and says so. This many make a mail of about 4 MB, and servers often refuse 10."""


@dataclass
class Mail:
    name: str
    to: str
    owner: str = ""
    routes: list[Route] = field(default_factory=list)
    """Whom it lists, if it is no owner's. With no routes, it lists all who are in no owner's mail."""
    has_summary: bool = False
    rows: list[Row] = field(default_factory=list)
    customers: int = 0
    value_at_risk: float = 0.0

    def add(self, row: Row) -> None:
        self.customers += 1
        self.value_at_risk += row.value_at_risk
        if len(self.rows) < MOST_ROWS:
            self.rows.append(row)


def _mails(settings: Settings, addresses: dict[str, str]) -> Iterator[Mail]:
    for owner, text in addresses.items():
        for to in addresses_in(text, owner):
            yield Mail(f"owner {name_key(owner)}", to, owner)
    for box in mailboxes_of(settings):
        for to in box.addresses:
            yield Mail(box.name, to, "", list(box.routes), has_summary=not box.routes.are_by_owner)


def _fill(mails: list[Mail], rows: Iterable[Row], addresses: dict[str, str]) -> None:
    """An owner whose own mail has gone already is still in `addresses`, so their customers go to nobody else."""
    owners: dict[str, list[Mail]] = {name_key(owner): [] for owner in addresses}
    others: list[Mail] = []
    for mail in mails:
        (owners[name_key(mail.owner)] if mail.owner else others).append(mail)
    for row in rows:
        owner = name_key(row.owner or "")
        for mail in owners.get(owner, ()):
            mail.add(row)
        for mail in others:
            is_routed = any(route.fits(row, "at_risk", row.value_at_risk) for route in mail.routes)
            if is_routed or not (mail.routes or owner in owners):
                mail.add(row)


def send_weekly(settings: Settings) -> str:
    """Send those of this week's mails that have not gone. Raises UserError unless all have gone by the end."""
    server = MailServer(settings)
    views = Views(settings)
    addresses = views.store.team.read().addresses
    week = last_due(settings, wall_clock()).date().isoformat()

    def id_of(mail: Mail) -> str:
        parts = msgspec.json.encode([settings.group, server.sender, mail.name, mail.to])
        return f"{week}.{hashlib.sha256(parts).hexdigest()[:16]}"

    with open_database(settings.data_dir) as database:
        sent = {identity for (identity,) in database.execute("SELECT id FROM mails WHERE id > ?", (week,))}
        mails = [mail for mail in _mails(settings, addresses) if id_of(mail) not in sent]
        if not mails:
            return f"The mails of {week} have all been sent."
        _fill(mails, chain.from_iterable(views.loaded_table().select(Filters(work="open")).in_chunks()), addresses)
        overview = views.overview()
        overview.problems = [problem for problem in overview.problems if not problem.startswith(NOT_SENT)]
        values = {"overview": overview, "trends": views.trends(), "team": views.team(), "console": settings.console_url}
        failures = []
        for mail in mails:
            people = ("subscriber" if overview.subscriptions else "customer") + ("" if mail.customers == 1 else "s")
            # No name goes into a header, where a mail program would decode any that looks encoded.
            subject = "The week's summary" if mail.has_summary else f"Your list: {mail.customers:,} {people} at risk"
            text, html = (
                _templates.get_template(name).render(values, mail=mail, has_owners=bool(addresses))
                for name in ("mail.txt", "mail.html")
            )
            try:
                server.send(mail.to, id_of(mail), f"{subject}, {week}", text, html)
            except UserError as error:
                failures.append(str(error))
                continue
            with database:
                database.execute("REPLACE INTO mails VALUES (?)", (id_of(mail),))
    if failures:
        raise UserError(
            f"{len(failures):,} of {len(mails):,} did not go. {' '.join(list(dict.fromkeys(failures))[:3])}"
        )
    return f"Mails sent for the week of {week}: {len(mails):,}."
