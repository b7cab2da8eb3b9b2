"""Segment: a `track` call, which it passes on to the tools that are connected to the source."""

import base64
from typing import Any

import msgspec

from churn_core.alerts.alert import Alert
from stream_app.delivery.queue import Waiting
from stream_app.delivery.retries import Outcome
from stream_app.delivery.sinks import Reply, Request
from stream_app.delivery.sinks.crm import EVENT_NAMES, CrmSink, email_of, event_properties


class SegmentSink(CrmSink):
    default_url = "https://api.segment.io"
    key_needs = "the write key of a source in the region that Segment's URL is set to"
    per_second = 100  # The whole workspace shares 1,000 requests a second.
    takes_backfill = True

    def request(self, alert: Alert, item: Waiting) -> Request:
        login = base64.b64encode(f"{self.options.key}:".encode()).decode()
        headers = {"authorization": f"Basic {login}", "content-type": "application/json"}
        # The batch has no `sentAt`, because Segment would use it to shift the alert's time to allow for our clock.
        batch = {"batch": [self._track_call(alert, backfill=item.backfill)], "writeKey": self.options.key}
        return Request(f"{self.url}/v1/batch", headers, msgspec.json.encode(batch))

    def _track_call(self, alert: Alert, *, backfill: bool) -> dict[str, Any]:
        properties = event_properties(alert) | {"backfill": backfill}
        if email := email_of(alert):
            properties["email"] = email
        call = {
            "type": "track",
            "event": EVENT_NAMES[alert.type],
            "messageId": alert.id,
            "timestamp": alert.time,
            "properties": properties,
        }
        # Segment may forward this call to `receive`, where it must not count as the customer's own activity.
        context = {"active": False}
        if self.settings.customer_is == "account":
            # As a `userId`, an account's id would make a user who does not exist.
            return call | {
                "anonymousId": f"churnwatch-{alert.subject}",
                "context": context | {"groupId": alert.subject},
            }
        return call | {"userId": alert.subject, "context": context}

    def outcome_of(self, reply: Reply) -> Outcome:
        return Outcome.DENIED if b"write key" in reply.body.lower() else super().outcome_of(reply)


CRM = SegmentSink
