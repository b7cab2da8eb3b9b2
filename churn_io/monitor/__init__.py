"""The core monitor joined to the store: transactions on customers, and reading them for people."""
