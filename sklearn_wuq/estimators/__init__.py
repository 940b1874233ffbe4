"""The estimators and functions that users put in pipelines."""
