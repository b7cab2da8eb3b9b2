"""Every method on the user's own history, and the alert policy replayed over it."""
