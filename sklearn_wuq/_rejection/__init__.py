"""Selective classification with risk control: the rejector, its certificate and its monitor."""
