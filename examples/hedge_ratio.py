"""A hedge ratio, updated tick by tick, that survives a restart."""

import tempfile
from pathlib import Path

import numpy as np

import fastreg as fr

TICKS_A_CHECKPOINT = 1000


def market(count=6000):
    """Return ticks of (index return, stock return). The stock's beta moves from 0.8 to 1.4."""
    rng = np.random.default_rng(0)
    index = 1e-4 * rng.standard_normal(count)
    beta = np.where(np.arange(count) < count // 2, 0.8, 1.4)
    return np.c_[index, beta * index + 2e-5 * rng.standard_normal(count)].tolist()


def trade(ticks, checkpoint):
    """Carry on from the checkpoint, if there is one, and return the last hedge ratio."""
    model = fr.load(checkpoint) if checkpoint.exists() else fr.RecursiveLeastSquares(half_life=250)
    for count, (index, stock) in enumerate(ticks, 1):
        model.update([index], stock)
        if count % TICKS_A_CHECKPOINT == 0 or count == len(ticks):
            model.save(checkpoint)  # A crash while saving leaves the last checkpoint whole.
    return model.coef_[0]


if __name__ == "__main__":
    ticks = market()
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, "hedge.json")
        print(f"Before the restart: {trade(ticks[:2500], checkpoint):.3f}")
        print(f"After the restart:  {trade(ticks[2500:], checkpoint):.3f}")
