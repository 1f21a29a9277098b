"""Partial least squares; `driver` holds the entry points."""
