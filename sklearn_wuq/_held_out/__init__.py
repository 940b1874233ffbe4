"""Predictions for rows that a model did not see, and whether it has seen some rows."""
