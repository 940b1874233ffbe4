"""The default model: a forest behind an encoder that reads any table."""
