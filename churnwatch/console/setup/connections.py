"""The settings that the pages can change: shops, destinations, and the shop's currency and time zone.

A form replaces all the settings of its connection. So no saved key is ever shown, or sent to a new address.
"""

import asyncio
import base64
import os
import secrets
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args

from msgspec.structs import replace
from pydantic import SecretStr

from churn_core.errors import UserError
from churn_core.events.vocabulary import Status
from churn_io.settings import PREFIX, Settings, as_given, checked_settings, save_settings
from churnwatch.console.requests import typed_number
from stream_app.delivery.trial import send_test
from stream_app.pull.cursor import PullFolder, Questions
from stream_app.pull.shops import check, progress, save_progress

LONGEST_VALUE = 2000


class Field(NamedTuple):
    setting: str
    label: str
    example: str = ""
    optional: bool = False

    @property
    def is_secret(self) -> bool:
        return SecretStr in get_args(Settings.model_fields[self.setting].annotation)

    @property
    def is_switch(self) -> bool:
        return Settings.model_fields[self.setting].annotation is bool


class ConnectionForm(NamedTuple):
    name: str
    title: str
    fields: list[Field]
    advice: str = ""
    tested_by: Literal["", "key", "message"] = "key"
    """A form that is not tested only holds settings, and is never shown as connected."""

    def is_on(self, settings: Settings) -> bool:
        return self.fields[0].setting in settings.model_fields_set or self.name in settings.destinations

    def given_to_up(self, settings: Settings) -> list[str]:
        """Those of its settings that win over any saved one. `up` passes them to the console in the environment."""
        names = [name for field in self.fields if os.environ.get(name := PREFIX + field.setting.upper())]
        return [*names, f"destinations.{self.name}"] if self.name in settings.destinations else names

    def shown(self, settings: Settings) -> dict[str, str]:
        given = as_given(settings)
        if "rates" in given:
            given["rates"] = ",".join(f"{code}={rate}" for code, rate in settings.rates.items())
        return {field.setting: given.get(field.setting, "") for field in self.fields if not field.is_secret}


DATABASE = ConnectionForm(
    "database", "A database", [Field("database_url", "Its address, with the login", "postgresql://…")]
)
SHOPS = [
    ConnectionForm(
        "woocommerce",
        "WooCommerce",
        [
            Field("woocommerce_url", "Your shop's address", "https://shop.example"),
            Field("woocommerce_key", "Consumer key", "ck_…"),
            Field("woocommerce_key_secret", "Consumer secret", "cs_…"),
            Field(
                "woocommerce_key_in_query",
                "Send the key in the address, where my host's logs will show it",
                optional=True,
            ),
        ],
    ),
    ConnectionForm(
        "shopify",
        "Shopify",
        [
            Field("shopify_shop", "Your shop's domain", "your-shop.myshopify.com"),
            Field("shopify_client_id", "Client ID"),
            Field("shopify_client_secret", "Client secret"),
        ],
    ),
    ConnectionForm("stripe", "Stripe", [Field("stripe_key", "Restricted key", "rk_…")]),
    DATABASE,
]
_CONSENT = "Alerts are sent whether or not a customer has agreed to marketing, so before you mail anyone, filter on"
_SYNC = Field(
    "sync_profiles", "Keep stage, risk, expected spend and next order on every profile that you have", optional=True
)
DESTINATIONS = [
    ConnectionForm(
        "mail",
        "E-mail",
        [
            Field("smtp_url", "Your mail server, with the login", "smtp://USER:PASSWORD@smtp.example:587"),
            Field("mail_from", "The sender's address"),
            Field("mail_to", "The manager's address"),
            Field("weekly_at", "When to send, in your time zone", "mon 08:00", optional=True),
        ],
        "Each week the manager gets a summary, and every owner gets their open list. Give the owners' addresses on "
        "the Team page. Your mail provider's help names its SMTP server. For port 465, begin with `smtps://`.",
        "message",
    ),
    ConnectionForm(
        "slack",
        "Slack",
        [Field("slack_url", "Webhook URL", "https://hooks.slack.com/services/…")],
        "A channel gets a digest of new alerts. At api.slack.com/apps, create an app, turn on Incoming Webhooks, add "
        "one for the channel, and copy its URL.",
        "message",
    ),
    ConnectionForm(
        "klaviyo",
        "Klaviyo",
        [Field("klaviyo_key", "Private API key", "pk_…"), _SYNC],
        "Each alert is an event that can start a flow. Under Settings, API keys, create a private key with the scopes "
        f"`events:write` and `profiles:read`, and `profiles:write` for the box below. {_CONSENT} `marketing_consent`.",
    ),
    ConnectionForm(
        "hubspot",
        "HubSpot",
        [Field("hubspot_key", "Service key"), _SYNC],
        "Alerts set properties on contacts that you already have. As a super admin, open Development, Keys, "
        "Service keys, and create one with the scopes "
        "`crm.objects.contacts.write`, `crm.schemas.contacts.read` and `crm.schemas.contacts.write`. "
        f"{_CONSENT} `churnwatch_marketing_consent`.",
    ),
    ConnectionForm(
        "segment",
        "Segment",
        [Field("segment_key", "Write key"), Field("segment_url", "Address, for a workspace in the EU", optional=True)],
        "Each alert is a track call. Add an HTTP API source, and copy its write key. The address for the EU is "
        f"`https://events.eu1.segmentapis.com`. {_CONSENT} `marketing_consent`.",
    ),
    ConnectionForm(
        "webhook",
        "A webhook",
        [
            Field("webhook_url", "Address", "https://…"),
            Field("webhook_secret", "Signing secret", "whsec_…", optional=True),
            Field("webhook_auth_header", "Header", "Authorization: Bearer …", optional=True),
        ],
        "Each alert is posted as JSON, to a tool such as Zapier or Make, or to a program of your own. Give a secret "
        "or a header only if the receiver checks one.",
        "message",
    ),
]
MONEY_AND_TIME = ConnectionForm(
    "locale",
    "Currency and time zone",
    [
        Field("currency", "Your currency", "EUR", optional=True),
        Field("rates", "What other currencies are worth in it", "USD=0.92,GBP=1.17", optional=True),
        Field("timezone", "Time zone of dates that name none", "Europe/Berlin", optional=True),
    ],
    "You need these only if you sell in several currencies, or if your export's times are not in UTC. They apply to "
    "what is read from now on, and the time zone also to the weekly mail.",
    "",
)
LINKS = ConnectionForm(
    "links",
    "Links in mail and Slack",
    [Field("console_url", "The address at which your team opens this console", "https://churn.example", optional=True)],
    "Without it, links lead to this machine, which others reach only if `up` was started with `--http-host`.",
    "",
)
CONNECTIONS = {each.name: each for each in (*SHOPS, *DESTINATIONS, MONEY_AND_TIME, LINKS)}


def connect(connection: ConnectionForm, form: Mapping[str, str], settings: Settings) -> str:
    """Test what a form gives, and save it only if it works."""
    _require_changeable(connection, settings)
    others = [shop.title for shop in SHOPS if shop is not connection and shop.is_on(settings)]
    if others and connection in SHOPS:
        raise UserError(f"Disconnect {others[0]} first, since a sale that both have would count twice.")
    values: dict[str, Any] = {field.setting: form.get(field.setting) or None for field in connection.fields}
    for field in connection.fields:
        text = values[field.setting] or ""
        if not (text or field.optional):
            raise UserError(f"“{field.label}” is empty. A saved key is never used again for a change, so fill in all.")
        if len(text) > LONGEST_VALUE or not text.isprintable():
            raise UserError(f"“{field.label}” must be one line, of {LONGEST_VALUE:,} characters at most.")
    if connection.name == "webhook" and not (values["webhook_secret"] or values["webhook_auth_header"]):
        # `deliver` sends nothing that is unsigned, and a receiver that checks nothing ignores the signature.
        values["webhook_secret"] = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    said = ""
    if connection.tested_by:
        tried = {name: value for name, value in (as_given(settings) | values).items() if value is not None}
        said = test(connection, checked_settings(tried))
    save_settings(settings.data_dir, values)
    return f"Saved. {said}"


def test(connection: ConnectionForm, settings: Settings) -> str:
    try:
        if connection in SHOPS:
            return check(settings)
        return asyncio.run(send_test(settings, connection.name))
    except UserError as error:
        # The services name a setting by its variable, and the page names it by its label.
        message = str(error)
        for field in sorted(connection.fields, key=lambda field: -len(field.setting)):
            for name in (PREFIX + field.setting.upper(), field.setting.upper()):
                message = message.replace(name, f"“{field.label}”")
        raise UserError(message) from None


def disconnect(connection: ConnectionForm, settings: Settings) -> str:
    _require_changeable(connection, settings)
    names = [field.setting for field in connection.fields] + (["database_query"] if connection is DATABASE else [])
    save_settings(settings.data_dir, dict.fromkeys(names))
    return f"{connection.title} is disconnected, and its key is deleted from this machine."


def follow_query(query: str, settings: Settings) -> None:
    """Save the query whose preview was accepted. `up` then starts `pull`, or a `pull` that had failed tries again."""
    if query != settings.database_query:
        _require_changeable(ConnectionForm("query", "", [Field("database_query", "")]), settings)
        save_settings(settings.data_dir, {"database_query": query})
    if query != settings.database_query or progress(settings.data_dir).phase == "failed":
        save_progress(settings.data_dir, "importing", "Loading the orders from your database.")


def answer_questions(form: Mapping[str, str], settings: Settings) -> None:
    """Save the answers to what the import of a shop's history has asked. `pull` then tries the import again."""
    folder = PullFolder(settings.data_dir)
    asked = folder.questions()
    meanings = {f"status:{word}": form.get(f"status{place}") for place, word in enumerate(asked.statuses)}
    rates = {
        code: typed_number(form.get(f"rate{place}", ""), "rate", 1e9)
        for place, code in enumerate(asked.other_currencies)
    }
    answer: Any = form.get("answer")
    is_complete = answer in ("add", "keep" if asked.deleted else "replace") if asked.doubts else bool(meanings or rates)
    if not (is_complete and all(rates.values()) and set(meanings.values()) <= set(get_args(Status))):
        raise UserError("Nothing was changed, because a question is not answered, or is no longer asked.")
    changes: dict[str, Any] = {"mapping": settings.mapping | meanings} if meanings else {}
    if rates:
        changes |= {"currency": asked.currency, "rates": settings.rates | rates}
    _require_changeable(ConnectionForm("answers", "", [Field(name, name) for name in changes]), settings)
    save_settings(settings.data_dir, changes)
    folder.save_questions(replace(asked, answer=answer) if asked.doubts else Questions())
    save_progress(settings.data_dir, "importing", "Loading the history as you have answered.")


def _require_changeable(connection: ConnectionForm, settings: Settings) -> None:
    if given := connection.given_to_up(settings):
        raise UserError(f"This cannot be changed here, because `churnwatch up` was started with {', '.join(given)}.")
