"""Klaviyo: an event for flows to start from, which also sets properties on the profile."""

import msgspec

from churn_core.alerts.alert import Alert
from churn_core.events.ids import is_email
from stream_app.delivery.queue import Waiting
from stream_app.delivery.retries import Outcome
from stream_app.delivery.sinks import Reply, Request
from stream_app.delivery.sinks.crm import EVENT_NAMES, ProfileSink, email_of, event_properties, profile_properties

REVISION = "2026-10-15"


class KlaviyoSink(ProfileSink):
    class Options(ProfileSink.Options):
        external_ids: bool = False
        """True if Klaviyo's profiles have our customer ids as their external ids."""

    default_url = "https://a.klaviyo.com"
    key_needs = "a private API key with the scope events:write"
    per_second = 50  # Klaviyo allows 3,500 requests a minute.
    takes_backfill = True

    def profile_of(self, alert: Alert) -> str | None:
        # Given an id that it does not know, Klaviyo creates a profile that has no address and so is of no use.
        return email_of(alert) or (alert.subject if self.options.external_ids else None)

    def request(self, alert: Alert, item: Waiting) -> Request:
        identifier = "email" if is_email(item.profile) else "external_id"
        person = {identifier: item.profile, "properties": profile_properties(alert)}
        attributes = {
            "metric": {"data": {"type": "metric", "attributes": {"name": EVENT_NAMES[alert.type]}}},
            "profile": {"data": {"type": "profile", "attributes": person}},
            "properties": event_properties(alert),
            "time": alert.time,
            "unique_id": alert.id,
            "backfill": item.backfill,
        }
        event = {"data": {"type": "event", "attributes": attributes}}
        headers = {
            "authorization": f"Klaviyo-API-Key {self.options.key}",
            "revision": REVISION,
            "content-type": "application/vnd.api+json",
            "accept": "application/vnd.api+json",
        }
        return Request(f"{self.url}/api/events", headers, msgspec.json.encode(event))

    def outcome_of(self, reply: Reply) -> Outcome:
        # An error's `source.pointer` names the part of the request that is at fault.
        if reply.status == 400 and any(f'/{name}"'.encode() in reply.body for name in ("email", "external_id")):
            return Outcome.UNMATCHED
        return super().outcome_of(reply)


CRM = KlaviyoSink
