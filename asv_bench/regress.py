"""Compare two commits on this machine, and fail on a slowdown that new processes confirm."""

import io
import json
import os
import statistics
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from asv_bench import task
from asv_bench.timing import runs_to_fill
from asv_bench.workloads import OWN_PROCESSES, Workload, select

SUSPECT = 1.07
ALARM = 1.10
"""Two processes of the same code can differ by several percent for as long as they live."""
CONFIRMATIONS = 3

_ROUNDS = 24
_SAMPLE_SECONDS = 0.005
_MOST_VALUES = 1e6
_FOLDER = task.ROOT / ".asv" / "regress"

Ratios = dict[Workload, float]


class Version(NamedTuple):
    source: Path
    cache: Path


def _git(*arguments: str) -> bytes:
    finished = subprocess.run(["git", *arguments], cwd=task.ROOT, stdout=subprocess.PIPE)
    if finished.returncode:
        sys.exit(finished.returncode)
    return finished.stdout


def check_out(revision: str | None) -> Version:
    """Export a commit's packages, or take the working tree's. Each has its own compiled cache."""
    if revision is None:
        return Version(task.ROOT, _FOLDER / "working-tree")
    commit = _git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode()
    folder = _FOLDER / commit.strip()
    archive = _git("archive", "--format=zip", commit.strip(), "fastreg", "kernels")
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    return Version(folder, folder / "compiled")


@contextmanager
def _worker(version: Version) -> Iterator[subprocess.Popen[str]]:
    path = os.pathsep.join(map(str, (version.source, version.source / "kernels", task.ROOT)))
    env = os.environ | {"PYTHONPATH": path, "NUMBA_CACHE_DIR": str(version.cache)}
    command = [sys.executable, "-P", "-m", "asv_bench.worker", version.source]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=env, **pipes) as process:
        yield process


def _ask(workers: list[subprocess.Popen[str]], work: Workload, runs: int) -> list[float | str]:
    for worker in workers:
        print(json.dumps([work, runs]), file=worker.stdin, flush=True)
    replies = [worker.stdout.readline() for worker in workers]
    if not all(replies):
        sys.exit(f"A worker died on {work.name}")
    return list(map(json.loads, replies))


def compare(
    base: Version, head: Version, works: list[Workload], rounds: int, threads: int
) -> Ratios:
    """Return head's time over base's, as the median of adjacent samples from two new processes."""
    with _worker(base) as old, _worker(head) as new:
        runs = {}
        for work in works:
            before, after = _ask([old, new], work, 1)
            if isinstance(after, str):
                sys.exit(f"{work.name} fails: {after}")
            if isinstance(before, str):
                print(f"{work.name}: not compared, as the base cannot run it: {before}")
            else:
                runs[work] = runs_to_fill(_SAMPLE_SECONDS, min(before, after))
        for worker in (old, new):  # They compiled side by side, but cores differ in speed.
            task.pin_to_cores(worker.pid, threads)
        ratios = {work: [] for work in runs}
        for round_ in range(rounds):
            order = (old, new) if round_ % 2 else (new, old)
            for work, count in runs.items():
                seconds = {worker: _ask([worker], work, count)[0] for worker in order}
                ratios[work].append(seconds[new] / seconds[old])
                runs[work] = runs_to_fill(_SAMPLE_SECONDS, min(seconds.values()))
    return {work: statistics.median(samples) for work, samples in ratios.items()}


def confirmed(ratios: Ratios, again: Callable[[list[Workload]], Ratios]) -> Ratios:
    """Return the suspects that are past the alarm in every new comparison, with their medians."""
    seen = {work: [] for work, ratio in ratios.items() if ratio > SUSPECT}
    for _ in range(CONFIRMATIONS):
        if seen:
            seen = {w: [*seen[w], ratio] for w, ratio in again(list(seen)).items() if ratio > ALARM}
    return {work: statistics.median(each) for work, each in seen.items()}


def workloads(pattern: str, smallest: bool) -> list[Workload]:
    """Return the table's calls, cut down to milliseconds so that many pairs can be timed."""
    cut = {}
    for work in select(pattern):
        if work.call not in OWN_PROCESSES:
            dearer = 10 if work.model in ("lad", "rls") or work.call in ("cv", "rolling") else 1
            excess = max(1, work.rows * work.d * dearer / _MOST_VALUES)
            small = work.smallest() if smallest else work.shrunk(excess)
            cut[small.name] = small
    return list(cut.values())


def main() -> None:
    parser = task.parser(__doc__)
    parser.add_argument("--base", default="HEAD", help="the commit to compare with")
    parser.add_argument("--head", help="the commit to judge; by default the working tree")
    parser.add_argument("--threads", type=int, default=1, help="0 for all")
    options = parser.parse_args()
    task.restart_in(options.threads, pin=False)
    base, head = check_out(options.base), check_out(options.head)
    works = workloads(options.filter, options.smallest)
    if options.smallest:
        works = works[:1]  # The other tasks run every call, and without compiling it again.
    ratios = compare(base, head, works, 1 if options.smallest else _ROUNDS, options.threads)
    for work, ratio in ratios.items():
        print(f"{ratio:5.2f}  {work.name}{'  (suspect)' * (ratio > SUSPECT)}", flush=True)
    if not options.smallest:
        slower = confirmed(ratios, lambda some: compare(base, head, some, _ROUNDS, options.threads))
        alarms = [f"{work.name} takes {ratio - 1:.0%} longer" for work, ratio in slower.items()]
        task.finish(len(ratios), alarms, "Slower")
        print("No slowdown.")


if __name__ == "__main__":
    main()
