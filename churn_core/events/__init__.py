"""The event, the window of a customer's events, and the facts that follow from it."""
