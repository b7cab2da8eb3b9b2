"""The destinations that the settings turn on, each with its routes. No message here repeats a URL or a key."""

import importlib
import pkgutil
import re
from typing import Any, NamedTuple, TypeVar

import msgspec
from pydantic import SecretStr

from churn_core.errors import UserError
from churn_io.settings import PREFIX, Settings, secret_text
from stream_app.delivery import sinks
from stream_app.delivery.routes import Routes, read_routes, require_known
from stream_app.delivery.sinks import SettingName, Sink
from stream_app.delivery.sinks.crm import CrmSink
from stream_app.delivery.sinks.slack import SlackSink
from stream_app.delivery.sinks.webhook import WebhookSink
from stream_app.delivery.smtp import MailServer, addresses_in

Options = TypeVar("Options", bound=msgspec.Struct)


class Destination(NamedTuple):
    sink: Sink
    routes: Routes


class Mailbox(NamedTuple):
    """A destination that is sent no alerts, but the open list once a week."""

    name: str
    addresses: list[str]
    routes: Routes


class Address(msgspec.Struct):
    """A webhook, a Slack channel or a mailbox."""

    slack_url: str = ""
    webhook_url: str = ""
    webhook_secret: str = ""
    webhook_auth_header: str = ""
    mail_to: str = ""


def known_crms() -> dict[str, type[CrmSink]]:
    """Each file in `sinks` that sets `CRM` adds a CRM, under the name of the file."""
    names = [module.name for module in pkgutil.iter_modules(sinks.__path__)]
    modules = {name: importlib.import_module(f"{sinks.__name__}.{name}") for name in names}
    return {name: module.CRM for name, module in modules.items() if hasattr(module, "CRM")}


def destinations_of(settings: Settings) -> list[Destination]:
    """The destinations that are sent alerts. This checks the settings of the mailboxes too."""
    crms = known_crms()
    addresses = _addresses(settings, crms)
    mailboxes_of(settings)
    crm_names = [name for name in crms if name in settings.destinations or getattr(settings, f"{name}_key", None)]
    if not addresses and not crm_names:
        raise UserError(
            "There is nowhere to deliver to. Set CHURNWATCH_KLAVIYO_KEY, CHURNWATCH_HUBSPOT_KEY, "
            "CHURNWATCH_SEGMENT_KEY, CHURNWATCH_WEBHOOK_URL, CHURNWATCH_SLACK_URL or CHURNWATCH_SMTP_URL."
        )
    routes = read_routes(settings.routes, [*addresses, *crm_names])
    chosen = [
        _sink_at(name, each, Routes(routes, name), settings) for name, each in addresses.items() if not each.mail_to
    ]
    chosen += [_crm_sink(name, crms[name], settings) for name in crm_names]
    return [Destination(sink, Routes(routes, sink.name)) for sink in chosen]


def channels_of(settings: Settings) -> list[Sink]:
    """The destinations that are sent notices: the webhooks and Slack channels, unless they are routed by owner."""
    routes = read_routes(settings.routes)
    return [
        _sink_at(name, address, Routes([], name), settings)
        for name, address in _addresses(settings, known_crms()).items()
        if not (address.mail_to or Routes(routes, name).are_by_owner)
    ]


def mailboxes_of(settings: Settings) -> list[Mailbox]:
    routes = read_routes(settings.routes)
    mailboxes = [
        Mailbox(
            name, addresses_in(each.mail_to, _setting_names(name, settings, PREFIX)("mail_to")), Routes(routes, name)
        )
        for name, each in _addresses(settings, known_crms()).items()
        if each.mail_to
    ]
    if mailboxes or settings.smtp_url:
        MailServer(settings)
        if not mailboxes:
            raise UserError("Set CHURNWATCH_MAIL_TO to the address that gets the week's summary.")
    return mailboxes


def _addresses(settings: Settings, crms: dict[str, type[CrmSink]]) -> dict[str, Address]:
    addresses = {}
    if secret_text(settings.webhook_url):
        addresses["webhook"] = Address(
            webhook_url=secret_text(settings.webhook_url),
            webhook_secret=secret_text(settings.webhook_secret),
            webhook_auth_header=secret_text(settings.webhook_auth_header),
        )
    if secret_text(settings.slack_url):
        addresses["slack"] = Address(slack_url=secret_text(settings.slack_url))
    if settings.mail_to:
        addresses["mail"] = Address(mail_to=settings.mail_to)
    for name, given in settings.destinations.items():
        if name in crms and given.keys().isdisjoint(Address.__struct_fields__):
            continue
        if name in ("webhook", "slack", *addresses, *crms) or not re.fullmatch(r"[\w-]{1,40}", name):
            raise UserError(f"Destination {name!r}: give it a name of its own, of up to 40 letters, digits, - and _.")
        address = addresses[name] = _read_options(name, given, Address)
        if sum(map(bool, (address.slack_url, address.webhook_url, address.mail_to))) != 1:
            raise UserError(f"Destination {name!r}: give either slack_url, webhook_url or mail_to.")
    return addresses


def _sink_at(name: str, address: Address, routes: Routes, settings: Settings) -> Sink:
    setting_name = _setting_names(name, settings, PREFIX)
    if address.slack_url:
        return SlackSink(name, address.slack_url, settings, routes, setting_name)
    return WebhookSink(
        name,
        address.webhook_url,
        setting_name,
        secret=address.webhook_secret,
        auth_header=address.webhook_auth_header.strip(),
        content_type=settings.webhook_content_type,
        notices=settings.webhook_notices,
    )


def _crm_sink(name: str, crm: type[CrmSink], settings: Settings) -> Sink:
    """A CRM's options come from `destinations.NAME`, or else from settings such as KLAVIYO_KEY, if it has those."""
    given = {}
    for option in crm.Options.__struct_fields__:
        if (value := getattr(settings, f"{name}_{option}", None)) not in (None, ""):
            given[option] = secret_text(value) if isinstance(value, SecretStr) else value
    options = _read_options(name, given | settings.destinations.get(name, {}), crm.Options)
    return crm(name, options, settings, _setting_names(name, settings, f"{PREFIX}{name.upper()}_"))


def _read_options(name: str, given: dict[str, Any], kind: type[Options]) -> Options:
    try:
        require_known(given, kind.__struct_fields__, "a setting of this destination")
        return msgspec.convert(given, kind)
    except (ValueError, msgspec.ValidationError) as error:
        raise UserError(f"Destination {name!r}: {error}") from None


def _setting_names(name: str, settings: Settings, prefix: str) -> SettingName:
    return lambda option: f"destinations.{name}.{option}" if name in settings.destinations else prefix + option.upper()
