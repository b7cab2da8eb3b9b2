"""The `churnwatch` command. Its modules import heavy libraries late, so that help is instant."""
