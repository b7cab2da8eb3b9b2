"""The rights that each process needs in Kafka and in Redis, and what it does without one."""
