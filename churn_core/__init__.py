"""The domain, with no I/O and no settings. Time is always an argument."""
