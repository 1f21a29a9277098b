"""The project's tasks. `nox -l` lists them, and arguments after `--` go to the task."""

import shutil
from pathlib import Path

import nox

nox.options.sessions = ["lint", "typecheck", "tests"]
nox.options.reuse_venv = "yes"

ROOT = Path(__file__).parent
README_FIT = ("fit", str(ROOT / "examples" / "houses.csv"), "--target", "price")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests."""
    session.install("-e", ".[test]")
    session.run("pytest", *(session.posargs or ["-n", "auto"]))


@nox.session
def lint(session: nox.Session) -> None:
    """Check the style of all code."""
    session.install("ruff")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def typecheck(session: nox.Session) -> None:
    """Check the types of the two packages."""
    session.install("-e", ".[cli,dask]", "mypy")
    session.run("mypy")


def _benchmark_task(name: str, extra: str, purpose: str) -> None:
    def task(session: nox.Session) -> None:
        session.install("-e", f".[{extra}]")
        session.run("python", "-m", f"asv_bench.{name}", *session.posargs)

    task.__doc__ = purpose
    nox.session(task, name=name)


_benchmark_task("peers", "bench", "Race the peers on the table of targets.")
_benchmark_task("sweep", "bench", "Race the peers on problems drawn from a seed.")
_benchmark_task("scaling", "test", "Check how time grows with size.")
_benchmark_task("regress", "test", "Compare two commits, and fail on a slowdown.")
_benchmark_task("latency", "test", "Measure the percentiles of the microsecond calls.")
_benchmark_task("budgets", "test", "Check the budgets of memory and compile time.")
_benchmark_task("report", "plot", "Rebuild docs/performance.md from the saved results.")
_benchmark_task("long_stream", "test", "Run recursive least squares over 10⁸ rows.")
_benchmark_task("out_of_core", "test", "Fit ten times a Dask cluster's memory.")
_benchmark_task("nist", "test", "Print the digits on NIST's sets, beside the peers.")


@nox.session
def micro(session: nox.Session) -> None:
    """Time the microsecond calls with pytest-benchmark."""
    session.install("-e", ".[test]")
    session.run("pytest", "asv_bench/micro.py", *session.posargs)


@nox.session
def smoke(session: nox.Session) -> None:
    """Run every benchmark once at its smallest size, and judge no timing."""
    session.install("-e", ".[bench]")
    for task in ("peers", "sweep", "scaling", "regress", "latency", "budgets"):
        session.run("python", "-m", f"asv_bench.{task}", "--smallest")
    session.run("python", "-m", "asv_bench.long_stream", "--rows", "1000000")
    session.run("pytest", "asv_bench/micro.py", "--benchmark-disable")
    session.run("asv", "machine", "--yes", silent=True)
    once = ("--python=same", "--quick", "--dry-run", "--show-stderr")
    session.run("asv", "run", *once, env={"FASTREG_BENCH_SMALLEST": "1"})


@nox.session
@nox.parametrize("source", ["wheel", "sdist", "git", "oldest"], ["wheel", "sdist", "git", "oldest"])
def package(session: nox.Session, source: str) -> None:
    """Install outside the checkout and run the README's fit."""
    session.install("uv")
    folder = Path(session.create_tmp()).resolve() / "outside"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    if source == "git":
        location = f"git+{ROOT.as_uri()}"
    else:
        session.run("uv", "build", "--quiet", "--out-dir", folder)
        location = next(folder.glob("*.tar.gz" if source == "sdist" else "*.whl")).as_uri()
    session.chdir(folder)
    install = ("uv", "pip", "install", "--quiet", "--reinstall-package", "fastreg")
    if source == "oldest":
        declared = ("-r", ROOT / "pyproject.toml", "--extra", "cli", "--extra", "dask")
        session.run(*install, "--upgrade", "--resolution", "lowest-direct", *declared)
        session.run(*install, "--no-deps", location)
    else:
        session.run(*install, f"fastreg[cli] @ {location}")
    session.run("fastreg", *README_FIT)
