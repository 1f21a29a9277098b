"""Fit log-log slopes, and fail when a confidence interval lies outside the stated bound."""

import re
from typing import Any

import numpy as np
from scipy import stats

from asv_bench import task
from asv_bench.laws import LAWS, Law

ROUNDS = 9


def measure(law: Law, rounds: int = ROUNDS) -> dict[str, Any]:
    """Measure the sizes in turn, and fit a Theil–Sen slope, which a burst of noise cannot move."""
    meters = [law.meter(size) for size in law.sizes]
    samples = np.array([[meter() for meter in meters] for _ in range(rounds)])
    with np.errstate(invalid="ignore"):  # Equal counts leave the interval undefined.
        fit = stats.theilslopes(np.log(samples).ravel(), np.log(np.tile(law.sizes, rounds)))
    low, high = np.nan_to_num([fit.low_slope, fit.high_slope], nan=fit.slope).tolist()
    return {
        "name": law.name,
        "bound": law.bound,
        "allowed": law.slopes,
        "slope": fit.slope,
        "interval": (low, high),
        "holds": low <= law.slopes[1] and high >= law.slopes[0],
        "control": law.control,
        "sizes": law.sizes,
        "values": np.median(samples, axis=0).tolist(),
        "unit": law.unit,
    }


def smallest(law: Law) -> Law:
    return law._replace(sizes=(law.sizes[0], 2 * law.sizes[0]))


def cells(row: dict[str, Any]) -> list[str]:
    """Return a row's name, bound, allowed slopes, measured slope and verdict."""
    slope = "{:.2f} ({:.2f} to {:.2f})".format(row["slope"], *row["interval"])
    if np.isinf(row["allowed"][1]):
        counts = ", ".join(f"{value:.0f}" for value in row["values"])
        return [row["name"], row["bound"], "", slope, f"{counts} {row['unit']}"]
    verdicts = ("rejected", "NOT REJECTED") if row["control"] else ("BROKEN", "holds")
    allowed = "{:g} to {:g}".format(*row["allowed"])
    return [row["name"], row["bound"], allowed, slope, verdicts[row["holds"]]]


def main() -> None:
    options = task.parser(__doc__).parse_args()
    task.restart_in(threads=1)
    laws, broken = [law for law in LAWS if re.search(options.filter, law.name)], []
    for law in laws:
        if options.smallest:
            measure(smallest(law), 2)
            print(f"{law.name}: runs")
            continue
        row = measure(law)
        if row["holds"] == law.control:
            broken.append(law.name)
        print("{:30}{:30}{:15}{:24}{}".format(*cells(row)), flush=True)
        task.save(options, "scaling", row)
    task.finish(len(laws), broken, "Not as stated")


if __name__ == "__main__":
    main()
