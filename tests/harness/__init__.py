"""Real services and real processes for the tests and the benchmarks."""
