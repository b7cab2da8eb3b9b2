"""How events and the passing of time change a customer's record."""
