"""The Parquet archive. Kafka keeps days; training and rebuilding need years."""
