"""Events from files and topics. Every route ends in `LogBuilder`, so they all read alike."""
