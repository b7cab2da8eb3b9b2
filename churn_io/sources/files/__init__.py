"""Events from files, as people really export them."""
