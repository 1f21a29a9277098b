"""Write houses.csv, a table of made-up house sales, beside this script."""

import csv
from pathlib import Path

import numpy as np

ROWS = 400
DISTRICTS = {"centre": 0, "harbour": 25_000, "hills": -18_000, "outskirts": -42_000}

rng = np.random.default_rng(0)
area = np.round(rng.lognormal(4.6, 0.3, ROWS), 1)
rooms = np.maximum(np.round(area / 30 + rng.normal(0, 0.7, ROWS)), 1).astype(int)
age = rng.integers(0, 90, ROWS)
station_km = np.round(rng.gamma(2, 0.9, ROWS), 2)
district = rng.choice(list(DISTRICTS), ROWS)

price = 90_000 + 2_400 * area + 6_000 * rooms - 700 * age - 9_000 * station_km
price += [DISTRICTS[name] for name in district]
# Heavy tails: a few sales are far from what the house is worth.
price += 14_000 * rng.standard_t(3, ROWS)

with Path(__file__).with_name("houses.csv").open("w", newline="") as file:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["area", "rooms", "age", "station_km", "district", "price"])
    prices = np.round(price, -2).astype(int)
    writer.writerows(zip(area, rooms, age, station_km, district, prices, strict=True))
