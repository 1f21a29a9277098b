"""A long-lived process that times one commit's fastreg for the regression gate.

Each request is a line of JSON, [workload, runs]. The reply is the seconds a run, or an error.
"""

import functools
import json
import sys
from pathlib import Path

import fastreg
import fastreg_kernels
from asv_bench import ours
from asv_bench.data import Data, Entry
from asv_bench.timing import seconds_per_run
from asv_bench.workloads import Workload


@functools.cache
def _compiled(work: Workload) -> Entry:
    entry = ours.enter(Data(work))
    entry.run()
    return entry


def main(checkout: Path) -> None:
    for package in (fastreg, fastreg_kernels):
        if Path(package.__file__).parent.parent not in (checkout, checkout / "kernels"):
            sys.exit(f"{package.__file__} was imported in place of the copy in {checkout}")
    for line in sys.stdin:
        fields, runs = json.loads(line)
        work = Workload(*(tuple(field) if type(field) is list else field for field in fields))
        try:
            reply = seconds_per_run(_compiled(work), runs)
        except Exception as error:  # An earlier commit may lack the call.
            reply = repr(error)
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
