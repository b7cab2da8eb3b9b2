"""Delivery of alerts to a webhook and to Slack. It is a consumer of its own, so it never slows scoring."""
