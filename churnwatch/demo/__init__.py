"""The whole monitor on one machine, replaying a shop's history."""
