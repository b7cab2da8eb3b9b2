"""Other ways to do the worker's job. Each runs as a process, and prints its events per CPU-second."""
