"""The worker: Faust agent, clock, timers, outbox and metrics."""
