"""`up`: the whole monitor on one machine, with a Kafka and a Redis of its own."""
