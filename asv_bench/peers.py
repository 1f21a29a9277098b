"""Race the peers on the table of targets. A wrong answer of ours fails the run."""

from typing import Any

from asv_bench import task
from asv_bench.race import race_each, show
from asv_bench.workloads import select


def main() -> None:
    parser = task.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="of timed rounds for each row")
    parser.add_argument("--threads", type=int, help="for every contestant; all by default")
    parser.add_argument("--avx2", action="store_true", help="hold Numba and BLAS to AVX2")
    options = parser.parse_args()
    task.restart_in(options.threads, options.avx2)
    workloads, budget = select(options.filter), options.seconds
    if options.smallest:
        workloads, budget = dict.fromkeys(work.smallest() for work in workloads), 0

    def keep(row: dict[str, Any]) -> None:
        show(row)
        task.save(options, "peers-avx2" if options.avx2 else "peers", row)

    task.finish(*race_each(workloads, budget, keep), "fastreg is wrong")


if __name__ == "__main__":
    main()
