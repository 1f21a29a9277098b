"""Least squares and ridge: the accuracy ladder, with its driver in `ladder`."""
