"""Benchmarks: races with the peers, scaling checks, the regression gate and the asv suite."""
