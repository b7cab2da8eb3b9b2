"""Timings and accuracy figures. Each module runs with `python -m`; docs/reference/figures.md has the results."""
