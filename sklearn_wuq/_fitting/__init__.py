"""Nested models, their copies and fit parameters, blocks of rows and the one splitter."""
