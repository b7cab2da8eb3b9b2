"""The archive and all that reads it."""
