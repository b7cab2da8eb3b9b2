"""The backtest as one HTML page."""
