"""Recursive least squares, by square-root-free Givens rotations."""
