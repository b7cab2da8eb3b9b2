"""Timings and accuracy figures. Each module runs with `python -m`; docs/figures.md has the results."""
