"""Held-out predictions, the calibration of their mean, and the width of the distribution."""
