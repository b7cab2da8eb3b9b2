"""The Parquet archive, and loading Redis from it. Kafka keeps days; training and rebuilding need years."""
