"""Race the peers on the table of targets. A wrong answer of ours fails the run."""

from asv_bench import task
from asv_bench.race import is_wrong, race, show
from asv_bench.workloads import select


def main() -> None:
    parser = task.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="of timed rounds for each row")
    parser.add_argument("--threads", type=int, help="for every contestant; all by default")
    parser.add_argument("--avx2", action="store_true", help="hold Numba and BLAS to AVX2")
    options = parser.parse_args()
    task.restart_in(options.threads, options.avx2)
    workloads, wrong = select(options.filter), []
    if options.smallest:
        workloads = list({(small := work.smallest()).name: small for work in workloads}.values())
    for work in workloads:
        row = race(work, 0 if options.smallest else options.seconds)
        show(row)
        task.save(options, "peers-avx2" if options.avx2 else "peers", row)
        wrong += [work.name] * is_wrong(row)
    task.finish(len(workloads), wrong, "fastreg's answer is wrong")


if __name__ == "__main__":
    main()
