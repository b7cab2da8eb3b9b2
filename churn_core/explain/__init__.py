"""Why a customer has the risk that they have. Pure, like the model."""
