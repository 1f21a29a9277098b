"""A long stream through drift, silence and stuck inputs: ``python -m asv_bench.long_stream``.

It must stay finite, use constant memory, and end within 1e-9 of a direct weighted fit.
"""

import argparse
import gc
import itertools
import sys
import time
import tracemalloc

import numpy as np

import fastreg as fr

FEATURES, CHUNK = 6, 250_000
FORGETTINGS = 0.9, 0.999, 0.9999
MEMORIES_TO_RECOVER = 50
TOLERANCE = 1e-9
# The interpreter's cache of attribute look-ups fills slowly, with 4,096 names of about 60 bytes.
MOST_GROWTH_BYTES = 300_000

# The columns that each spell holds at a value. Each lasts 25 of the longest memory.
SPELLS = [
    (slice(0), None),
    (slice(None), 0.0),
    (slice(None), 0.0),
    (slice(0), None),
    (0, 0.0),
    (2, 0.7),
    (slice(1, 4), [0.7, -3e5, 0.0]),
    (slice(None), 1.1),
    (slice(0), None),
]


def rows(rng, start, count, spell):
    """Return rows whose slopes and level drift slowly."""
    X = rng.standard_normal((count, FEATURES))
    columns, value = spell
    if value is not None:
        X[:, columns] = value
    phase = np.sin((start + np.arange(count)) / 3e6)
    y = X @ np.arange(1.0, 1 + FEATURES) + phase * (2 + X[:, -1])
    return X, y + 0.01 * rng.standard_normal(count)


def direct_fit(X, y, forgetting):
    roots = forgetting ** (np.arange(len(y) - 1.0, -1.0, -1.0) / 2)
    return np.linalg.lstsq(np.c_[roots, X * roots[:, None]], y * roots)[0]


def survive(total):
    """Return each forgetting's final relative error, and how many bytes memory grew by."""
    rng, models = np.random.default_rng(0), [fr.RecursiveLeastSquares(f) for f in FORGETTINGS]
    held = []
    for start, spell in zip(range(0, total, CHUNK), itertools.cycle(SPELLS)):
        X, y = rows(rng, start, CHUNK, spell)
        for model in models:
            if not np.isfinite(model.filter(X, y).error).all():
                sys.exit(f"{model!r} gave an error that is not finite after row {start:,}")
        if not tracemalloc.is_tracing():  # The first chunk has loaded the kernels.
            tracemalloc.start()
        else:
            gc.collect()  # This also empties the free lists of the interpreter.
            held = [*held[:1], tracemalloc.get_traced_memory()[0]]
    tracemalloc.stop()
    errors = []
    for model in models:
        count = round(MEMORIES_TO_RECOVER / (1 - model.forgetting))
        X, y = rows(rng, total, count, SPELLS[0])
        model.partial_fit(X, y)
        expected = direct_fit(X, y, model.forgetting)
        gap = np.r_[model.intercept_, model.coef_] - expected
        errors.append(np.linalg.norm(gap) / np.linalg.norm(expected))
    return errors, held[-1] - held[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**8)
    total, began = max(parser.parse_args().rows, 2 * CHUNK), time.perf_counter()
    errors, growth = survive(total)
    for forgetting, error in zip(FORGETTINGS, errors, strict=True):
        print(f"forgetting {forgetting}: {error:.1e} from the direct fit")
    print(f"{total:,} rows in {time.perf_counter() - began:.0f} s; memory grew {growth:,} bytes")
    sys.exit(not (all(error < TOLERANCE for error in errors) and growth < MOST_GROWTH_BYTES))


if __name__ == "__main__":
    main()
