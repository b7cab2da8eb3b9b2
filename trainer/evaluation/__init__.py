"""How good a model's risks and alerts turn out to be."""
