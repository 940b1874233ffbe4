"""Whether a batch has changed, where, and what that does to the model."""
