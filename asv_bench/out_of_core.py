"""Fit data far larger than a Dask cluster's memory, and show how the time grows with the rows."""

import sys
import time

import numpy as np

WORKERS, WORKER_BYTES = 2, 400_000_000
COLUMNS, PARTITION_ROWS = 20, 100_000
MULTIPLES = (2.5, 5, 10)
# With millions of rows and unit noise, each slope's standard error is a tenth of this or less.
LARGEST_ERROR = 0.005


def main() -> int:
    import dask.array as da
    from distributed import Client, LocalCluster

    import fastreg as fr

    slopes = np.arange(COLUMNS, dtype=float)

    def seconds_and_error(model: object, rows: int) -> tuple[float, float]:
        rng = da.random.default_rng(0)
        X = rng.random((rows, COLUMNS), chunks=(PARTITION_ROWS, COLUMNS)) * 4
        y = X @ slopes + rng.standard_normal(rows, chunks=PARTITION_ROWS)
        start = time.perf_counter()
        fitted = fr.dask.fit(model, X, y)
        return time.perf_counter() - start, float(np.abs(fitted.coef_ - slopes).max())

    worst = 0.0
    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=WORKER_BYTES,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )
    with cluster, Client(cluster):
        for name in sys.argv[1:] or ["LinearRegression"]:
            model = getattr(fr, name)()
            seconds_and_error(model, 4 * PARTITION_ROWS)
            for multiple in MULTIPLES:
                rows = int(multiple * WORKERS * WORKER_BYTES / (8 * COLUMNS))
                seconds, error = seconds_and_error(model, rows)
                worst = max(worst, error)
                print(
                    f"{name}: {multiple}× the memory, {rows:,} rows, {seconds:.1f} s, "
                    f"{seconds / rows * 1e9:.0f} ns a row, largest error {error:.1e}",
                    flush=True,
                )
    return int(worst > LARGEST_ERROR)


if __name__ == "__main__":
    sys.exit(main())
