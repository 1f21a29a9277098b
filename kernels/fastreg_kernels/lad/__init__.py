"""Exact quantile regression. `driver` is the way in."""
