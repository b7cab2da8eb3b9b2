"""The event, and the readers that make events from messages and files."""
