"""One workload: verify every contestant's answer, then time them in turn."""

import math
import statistics
import time
import traceback
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from asv_bench import limits, ours, truth
from asv_bench.data import Data, Entry
from asv_bench.rivals import rivals_of
from asv_bench.timing import format_seconds, runs_to_fill, seconds_per_run, settle
from asv_bench.workloads import OWN_PROCESSES, Workload

_SAMPLE_SECONDS = 0.02
_MOST_ROUNDS = 15

# A rival is first tried on a tenth of the data, and so on down to this many values. It goes no
# further once it takes longer than any fixed overhead explains and is far behind the leader.
_FEW_VALUES = 2_000
_MANY_COLUMNS = 100
_OVERHEAD_SECONDS = 0.02
_FAR_BEHIND = 3
_WITHIN_REACH = 1.5


@dataclass
class Standing:
    """What is known of one contestant. With a note, it sets no ratio."""

    entry: Entry | None = None
    error: float | None = None
    times: list[float] = field(default_factory=list)
    note: str = ""

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


def _verified(entry: Entry, judge: truth.Judge, tolerance: float) -> Standing:
    start = time.perf_counter()
    result = entry.run()
    seconds = result if entry.clock else time.perf_counter() - start
    error = judge(entry.answer(result))
    error = error if math.isfinite(error) else math.inf
    return Standing(entry, error, [seconds], "" if error <= tolerance else "wrong")


def _try_rivals(data: Data, judges: Any, out: dict[str, Standing]) -> dict[str, Standing]:
    """Run once each rival that is not already `out`."""
    standings = dict(out)
    for name, rival in rivals_of(data.work).items():
        if name in out:
            continue
        try:
            entry = rival.enter(data)
            warnings.simplefilter("ignore")  # Importing statsmodels turns its warnings back on.
            standing = _verified(entry, judges(rival.intercept), truth.peer_tolerance(data.work))
        except ImportError:
            standing = Standing(note="missing")
        except KeyboardInterrupt, SystemExit:
            raise
        except BaseException as error:  # A panic in Rust is no Exception.
            standing = Standing(note=f"failed: {type(error).__name__}: {str(error)[:80]!r}")
        standings[name] = standing
    return standings


def _leader(standings: dict[str, Standing]) -> str | None:
    right = [name for name, standing in standings.items() if not standing.note]
    return min(right, key=lambda name: standings[name].seconds, default=None)


def _smaller(work: Workload) -> Workload:
    small = work.shrunk(10)
    if work.d > _MANY_COLUMNS and 3 * small.rows > work.rows:
        return small._replace(d=work.d // 3)
    return small


def _heats(work: Workload) -> dict[str, Standing]:
    """Return the rivals that lose clearly on less data. The others have then been warmed."""
    small, few = _smaller(work), work.rows * work.d * max(work.window, 1) <= _FEW_VALUES
    if few or small == work or work.call in OWN_PROCESSES or len(rivals_of(work)) == 1:
        return {}
    with Data(small) as data:
        standings = _try_rivals(data, truth.judges(data), out := _heats(small))
        if leader := _leader(standings):
            limit = max(_OVERHEAD_SECONDS, _FAR_BEHIND * standings[leader].seconds)
            for name, standing in standings.items():
                if not standing.times or standing.seconds < limit:
                    continue
                settle()
                if (seconds := seconds_per_run(standing.entry)) > limit:
                    behind = seconds / standings[leader].seconds
                    out[name] = Standing(note=f"{behind:.0f}× behind at {small.rows}x{small.d}")
    return out


def _interleave(finalists: list[Standing], budget: float) -> None:
    """Time in rounds. A run that is too slow to repeat often keeps its first time as a sample."""
    deadline = time.perf_counter() + budget
    counts = [runs_to_fill(_SAMPLE_SECONDS, standing.seconds) for standing in finalists]
    for standing in finalists:
        standing.times = [seconds for seconds in standing.times if seconds > budget / 2]
    for round_ in range(_MOST_ROUNDS):
        late = time.perf_counter() > deadline
        if late and round_ >= 3:
            return
        for k, standing in enumerate(finalists):
            if sum(standing.times) > 2 * budget:
                continue
            settle()
            if counts[k] > 1:
                seconds_per_run(standing.entry)  # Wakes the threads and fills the caches.
            standing.times.append(seconds := seconds_per_run(standing.entry, counts[k]))
            counts[k] = runs_to_fill(_SAMPLE_SECONDS, seconds)


def race(work: Workload, budget: float) -> dict[str, Any]:
    """Return a row of results, after about `budget` seconds of timed rounds."""
    with warnings.catch_warnings(action="ignore"), Data(work) as data:
        judges, entry = truth.judges(data), ours.enter(data)
        us = _verified(entry, judges(True), truth.our_tolerance(work))
        # With an empty cache, the first two runs may compile.
        us.times = [min(seconds_per_run(entry) for _ in range(2 if budget else 1))]
        standings = _try_rivals(data, judges, _heats(work))
        if budget:
            for standing in standings.values():
                if standing.times and standing.seconds < _SAMPLE_SECONDS:
                    standing.times = [min(seconds_per_run(standing.entry) for _ in range(2))]
        if budget and (leader := _leader(standings)):
            reach = _WITHIN_REACH * standings[leader].seconds + _SAMPLE_SECONDS / 10
            close = [s for s in standings.values() if not s.note and s.seconds <= reach]
            _interleave([us, *close], budget)
    leader = _leader(standings)
    calls = work.n if work.call == "update" else 1

    def record(standing: Standing) -> dict[str, Any]:
        seconds = standing.seconds / calls if standing.times else None
        return {"seconds": seconds, "error": standing.error, "note": standing.note}

    return {
        "name": work.name,
        "goal": work.goal,
        "peer": leader,
        "ratio": leader and standings[leader].seconds / us.seconds,
        "limit": limits.share(work, us.seconds) if budget else None,
        "ours": record(us),
        "rivals": {name: record(standing) for name, standing in standings.items()},
    }


def is_wrong(row: dict[str, Any]) -> bool:
    return bool(row["ours"]["note"])


def describe(name: str, record: dict[str, Any]) -> str:
    """Return a contestant's time, error and note in a few words."""
    if record["seconds"] is None:
        return f"{name}: {record['note']}"
    note = record["note"] and f", {record['note']}"
    return f"{name}: {format_seconds(record['seconds'])}, error {record['error']:.0e}{note}"


def show(row: dict[str, Any], everyone: bool = True) -> None:
    ratio = f"{row['ratio']:.2f}× {row['peer']}" if row["peer"] else "no peer is right"
    goal = f", target {row['goal']:.3g}×" if row["goal"] else ""
    short = " SHORT" if row["peer"] and row["ratio"] < (row["goal"] or 0) else ""
    limit = f", {row['limit'][0]:.1%} of the {row['limit'][1]} limit" if row["limit"] else ""
    print(f"{row['name']}: {ratio}{goal}{short}{limit}")
    for name, record in {ours.NAME: row["ours"], **row["rivals"]}.items():
        if everyone or name in (ours.NAME, row["peer"]) or record["note"] == "missing":
            print(f"    {describe(name, record)}", flush=True)


def race_each(
    workloads: Iterable[Workload], budget: float, keep: Callable[[dict[str, Any]], object]
) -> tuple[int, list[str]]:
    """Race to the end, whatever fails. Return the count, and where fastreg was wrong or raised."""
    count, failures = 0, []
    for work in workloads:
        count += 1
        try:
            row = race(work, budget)
        except Exception:
            traceback.print_exc()
            failures.append(work.name)
        else:
            keep(row)
            failures += [work.name] * is_wrong(row)
    return count, failures
