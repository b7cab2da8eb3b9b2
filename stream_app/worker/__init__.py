"""The worker: Faust agent, clock, timers, holds, outbox and metrics."""
