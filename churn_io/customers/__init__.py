"""Customers in Redis: loading their records, changing them through the core, and reading them for people."""
