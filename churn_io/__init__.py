"""The outside world: files and messages, Kafka, the Redis store, settings, and what every service needs."""
