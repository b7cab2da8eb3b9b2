"""Logging in to Kafka with a token, and the rights that each process needs in Kafka and in Redis."""
