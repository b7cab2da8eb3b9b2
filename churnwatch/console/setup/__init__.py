"""The set-up and settings pages, which the console has only under `churnwatch up`."""
