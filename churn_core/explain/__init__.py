"""Why a customer has the risk that they have. Nothing here does any I/O."""
