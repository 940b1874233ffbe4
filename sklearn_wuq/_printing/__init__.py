"""How reports look, as text and in notebooks."""
