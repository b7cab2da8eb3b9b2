"""A wholesaler's sales manager sets up a database and the weekly mail in a browser, under a real `up`."""

from datetime import UTC, datetime

from bs4 import BeautifulSoup

from churn_io.settings import read_saved, secret_text
from tests.churnwatch.console.setup.test_whole_way import Owner, status_of
from tests.harness.broker import why_no_kafka
from tests.harness.databases import PASSWORD, Wholesaler
from tests.harness.installation import wait_for
from tests.harness.mail_server import body_of
from tests.harness.tools import require
from tests.harness.up import Up


def connect_the_database(owner, shop):
    owner.press("#database > summary")
    for url, place, words in (
        (shop.url.replace(PASSWORD, "wrong"), "[role=alert]", "password authentication failed"),
        (shop.url, "#said", "Connected to the database postgres"),
    ):
        owner.type("database_url", url)
        owner.submit("#database [value=connect]")
        owner.sees(place, words)
        assert PASSWORD not in owner.page.content()
    owner.page.select_option("#table select", label="orders")
    owner.submit("#table button")
    owner.sees("#questions legend", "geliefert?")
    owner.page.check('[name=answer0][value$="=paid\'"]')
    owner.submit("#questions button")
    owner.sees("#reading button", "That is right")
    owner.submit("[value=import]")
    owner.sees("#census", "your worklist")


def load_the_accounts(owner, shop):
    shop.run("DROP TABLE IF EXISTS accounts")
    shop.run("CREATE TABLE accounts AS SELECT DISTINCT customer_id, 'Firm ' || customer_id AS name FROM orders")
    owner.submit("a[href='/setup/data']")
    owner.submit("#database [value=test]")
    owner.page.select_option("#table select", label="accounts")
    owner.submit("#table button")
    owner.page.select_option(".columns [name=kind]", "details")
    owner.submit(".columns button")
    owner.submit("[value=import]")
    owner.sees(".import >> nth=0", "Added name")


def connect_the_mail(owner, mail_server):
    owner.submit("a[href='/setup/destinations']")
    owner.press("#mail > summary")
    for name, value in (mail_server.settings | {"weekly_at": f"{datetime.now(UTC):%a %H:%M}"}).items():
        owner.type(name, value)
    owner.submit("#mail [value=connect]")
    owner.sees("#said", "A test mail was sent to manager@shop.example")
    assert "s3cret" not in owner.page.content()
    owner.submit(".links [href='/team']")
    owner.page.fill("[name='to:Anna']", "anna@shop.example")
    owner.submit("#choices button")
    owner.sees("#choices [role=status]", "Saved")


def test_a_manager_goes_from_a_table_to_a_mail_whose_link_the_team_can_open(page, postgres, mail_server, tmp_path):
    require(why_no_kafka())
    owner, shop = Owner(page), Wholesaler(postgres, customers=60)
    shop.change("order_id LIKE 'o1%'", status="geliefert?")
    with Up(tmp_path) as up:
        page.goto(up.launch(pull_every="5s").link)
        connect_the_database(owner, shop)
        assert up.api("overview")["customers"] == len(shop.run("SELECT DISTINCT customer_id FROM orders"))
        load_the_accounts(owner, shop)
        connect_the_mail(owner, mail_server)
        shop.add(("new", "newcomer", 0.5, 30))
        wait_for(lambda: up.api("at-risk?stage=all&q=newcomer")["total"], "the new order")
        (mail,) = wait_for(lambda: mail_server.to("anna@shop.example"), "Anna's mail")

        team_token = secret_text(up.settings.console_team_token)
        assert not any(token in body_of(mail, "html") for token in (up.token, team_token))
        bearer = {"Authorization": f"Bearer {team_token}"}
        for path, body in (
            ("/setup/data", None),
            ("/setup/data", b"do=disconnect&name=database"),
            ("/setup/upload?name=a.csv&first=1", b"a"),
        ):
            assert status_of(up, path, body, **bearer) == 403
        owner.submit("#sign-out input")
        page.goto(BeautifulSoup(body_of(mail, "html"), "html.parser").find("a", string="Open the worklist")["href"])
        owner.type("token", team_token)
        owner.submit("main button")
        owner.sees("#showing", "belong to Anna")
        assert "/setup" not in page.content()

        page.goto(up.link.replace("/?", "/setup/data?"))
        owner.submit("#database [value=disconnect]")
        assert not {"database_url", "database_query"} & read_saved(up.data_dir).keys()
        logs = b"".join(file.read_bytes() for file in up.data_dir.glob("logs/*.log"))
        assert (b"s3cret" in logs, page.trouble) == (False, [])
