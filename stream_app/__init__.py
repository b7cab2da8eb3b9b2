"""The services on the stream: the worker, and delivery."""
