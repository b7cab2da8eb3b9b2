"""The weekly mail, from the customers in a real Redis to a real SMTP server."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from churn_core.errors import UserError
from churn_core.progress import unwatched
from churn_io.opening import open_store
from churn_io.settings import Settings, as_given
from churn_io.store.team import TeamChoices
from churn_io.table.filters import Filters
from churnwatch.console.mail import send_weekly
from churnwatch.console.views import Views
from tests.churnwatch.console.test_pages import CUT_OFF, SMALLEST_TEXT
from tests.harness.events import event, log_of, regular, till
from tests.harness.installation import wait_for
from tests.harness.mail_server import body_of
from trainer.imports.importing import import_history
from trainer.publishing import publish

EVIL = "=?utf-8?q?=0D=0ABcc:_x@shop.example?=<b>" + "long" * 20
OWNERS = ["Anna", "anna", "Anna", EVIL, "Cy", ""]
ADDRESSES = {"Anna": "anna@shop.example", EVIL: "ben@shop.example", "Gone": "gone@shop.example"}
CONSOLE = "https://churn.example"


def load_team(settings, model_dir):
    """180 customers at risk, of whom about a fifth are held out."""
    events = [{**each, "amount": 1000 - n} for n in range(180) for each in regular(f"c{n}", 80, orders=4)]
    for n in range(180):
        details = {"name": f"O'Neil <i>&{n}", "phone": f"+1 202 555 {n:04}", "owner": OWNERS[n % 6]}
        events.append(event(f"c{n}", 1, "details", details=details))
    events += [event("c0", 99, "contacted"), event("c1", 99, "churnwatch.lost", reason="<Price>"), *till(98, 100)]
    publish(model_dir, settings)
    policy = {"threshold": 0.5, "holdout_share": 0.2}
    import_history(log_of(events), settings.model_copy(update=policy), unwatched, print, "EUR")
    open_store(settings).team.put(TeamChoices(ADDRESSES))


def listed(mail, kind):
    return re.findall(rf"{CONSOLE}/customer\?id=(c\d+)", body_of(mail, kind))


def test_each_owner_gets_their_whole_open_list_and_the_manager_the_summary_and_the_rest(
    settings, model_dir, mail_server, page
):
    load_team(settings, model_dir)
    own = {"destinations": {"cy": {"mail_to": "cy@shop.example"}}, "routes": [{"to": "cy", "owner": "cy"}]}
    settings = Settings(**as_given(settings) | mail_server.settings | own, console_url=CONSOLE, console_token="t" * 20)
    send_weekly(settings)
    table = Views(settings).loaded_table()

    def open_list(*owners):
        rows = table.rows(table.select(Filters(work="open")).first())
        return [row.customer_id for row in rows if (row.owner or "").lower() in map(str.lower, owners)]

    lists = {"anna": ["Anna"], "ben": [EVIL], "gone": [], "cy": ["Cy"], "manager": ["Cy", ""]}
    mails = {name: mail_server.to(f"{name}@shop.example")[0] for name in lists}
    assert len(mail_server.mails) == len(lists)
    assert 50 < len(open_list("Anna")) < 80
    for name, mail in mails.items():
        assert listed(mail, "plain") == listed(mail, "html") == open_list(*lists[name])
        assert ("The last seven days" in body_of(mail, "html")) == (name == "manager")
        assert ("Bcc" in mail, "t" * 20 in mail.as_string()) == (False, False)
    held_out = table.ids(table["held_out"].nonzero()[0])
    assert held_out
    assert not {*held_out, "c0", "c1"} & {each for mail in mails.values() for each in listed(mail, "html")}

    first = int(open_list("Anna")[0][1:])
    page.set_viewport_size({"width": 320, "height": 640})
    for name, words in (
        ("anna", [f"1. O'Neil <i>&{first}", f"+1 202 555 {first:04}", "No order for 20 days", " EUR at risk"]),
        ("ben", [f"To do for {EVIL}"]),
        ("manager", ["needs attention", "No worker is running", "Newly at risk", "in no owner's mail"]),
    ):
        page.set_content(body_of(mails[name], "html"))
        for text in (page.inner_text("body"), body_of(mails[name], "plain")):
            assert [each for each in words if each not in text] == []
        assert (page.evaluate(CUT_OFF), page.evaluate(SMALLEST_TEXT.replace("main", "body")) >= 14) == ([], True)
    assert page.get_attribute("a[href^=tel] >> nth=0", "href").startswith("tel:+1202555")


def test_each_mail_goes_at_least_once_under_one_id_and_a_bad_address_stops_no_other(settings, model_dir, mail_server):
    load_team(settings, model_dir)
    settings = Settings(**as_given(settings) | mail_server.settings)
    mail_server.unknown = {"anna@shop.example"}
    mail_server.unanswered = {"ben@shop.example"}
    with pytest.raises(UserError, match=r"2 of 4 did not go.*anna@shop.example \(550\).*451"):
        send_weekly(settings)
    mail_server.unknown = mail_server.unanswered = set()
    assert ["Mails sent" in send_weekly(settings) for _ in range(2)] == [True, False]
    ids = {
        name: [mail["Message-ID"] for mail in mail_server.to(f"{name}@shop.example")]
        for name in ("anna", "ben", "manager")
    }
    assert [len(each) for each in ids.values()] == [1, 2, 1]
    assert len({each for some in ids.values() for each in some}) == 3
    assert "customer?id" not in body_of(mail_server.mails[0], "html")


def test_deliver_sends_when_it_is_due_says_when_it_cannot_and_repeats_nothing_after_a_restart(
    site, model_dir, mail_server
):
    def problems():
        return " ".join(map(str, site.store.services.reported()))

    def start():
        return site.start("deliver", weekly_at=weekly_at, **mail_server.settings).ready()

    weekly_at = f"{datetime.now(UTC) - timedelta(minutes=2):%a %H:%M}"
    load_team(site.settings, model_dir)
    mail_server.unknown = {"anna@shop.example"}
    deliver = start()
    wait_for(lambda: "refused the address anna@shop.example" in problems(), lambda: deliver.log)
    assert ("weekly mail" in problems(), len(mail_server.mails)) == (True, 3)
    site.store.team.put(TeamChoices(ADDRESSES | {"Anna": "anna.b@shop.example"}))
    wait_for(lambda: mail_server.to("anna.b@shop.example") and not problems(), lambda: deliver.log)
    assert "weekly mail" not in body_of(mail_server.mails[-1], "plain")
    deliver.kill()
    again = start()
    wait_for(lambda: "have all been sent" in again.log, lambda: again.log)
    assert (len(mail_server.mails), "s3cret" in deliver.log + again.log) == (4, False)
