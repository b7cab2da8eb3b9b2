"""`pull`: fetches a shop's history with its API key, and then its changes."""
