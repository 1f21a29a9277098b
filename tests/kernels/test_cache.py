"""The disk cache, tried in fresh processes on a copy of the package with two tiny kernels."""

import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba.core import types

import fastreg_kernels
from fastreg_kernels.cache import KernelCache
from fastreg_kernels.jit import shortcut
from fastreg_kernels.moments import HEAD, keep_factor

CALLEE = """
from fastreg_kernels.jit import inline, kernel

@inline
def factor():
    return 2

@kernel
def scaled(x):
    return factor() * x
"""
CALLER = """
from fastreg_kernels.callee import scaled
from fastreg_kernels.jit import Kernel, jitable, kernel

@kernel
def answer(x):
    return scaled(x) + 1

def _negated(x):
    return -x

for_python, for_kernels = Kernel(_negated), jitable(_negated)

@kernel
def negated(x):
    return for_kernels(x)
"""
REPORT = """
from fastreg_kernels.caller import answer
print([answer(20), len(answer.stats.cache_misses)])
"""
COMPILED, LOADED = [41, 1], [41, 0]

# Permissions do not bind root, so the refusal comes from the calls that would meet it.
READ_ONLY = """
import errno, pathlib
def refuse(*args, **options):
    raise OSError(errno.EROFS, "Read-only file system")
pathlib.Path.mkdir = pathlib.Path.touch = refuse
"""


class Sandbox:
    def __init__(self, root):
        self.root, self.package = root, root / "fastreg_kernels"
        self.cache = root / "cache" / "fastreg"

    def start(self, script=REPORT, stderr=None, **variables):
        places = {"NUMBA_CACHE_DIR": str(self.cache.parent), "PYTHONPATH": str(self.root)}
        env = {k: v for k, v in (os.environ | places | variables).items() if v is not None}
        command = [sys.executable, "-B", "-c", script]
        return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=stderr)

    def run(self, *args, **options):
        return finish(self.start(*args, **options))

    def files(self):
        return sorted(self.cache.iterdir())


def finish(process):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    return json.loads(output)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("original"))
    box.package.mkdir()
    for name in ("__init__", "boxing", "cache", "jit", "linking", "pipeline", "simd"):
        shutil.copy(Path(fastreg_kernels.__file__).with_stem(name), box.package)
    (box.package / "callee.py").write_text(CALLEE)
    (box.package / "caller.py").write_text(CALLER)
    assert box.run() == COMPILED
    return box


@pytest.fixture
def warm(original, tmp_path):
    return Sandbox(shutil.copytree(original.root, tmp_path / "copy"))


@pytest.fixture
def empty(warm):
    shutil.rmtree(warm.cache)
    return warm


def test_a_warm_cache_is_read_though_it_has_moved_and_is_read_only(warm):
    assert warm.run(READ_ONLY + REPORT) == LOADED


def test_a_changed_callee_reaches_its_callers(warm):
    (warm.package / "callee.py").write_text(CALLEE.replace("2", "3"))
    assert warm.run() == [61, 1]


@pytest.mark.parametrize("library", ["numba", "llvmlite"])
def test_an_upgrade_compiles_afresh(warm, library):
    assert warm.run(f"import numba, llvmlite; {library}.__version__ += '.1'" + REPORT) == COMPILED


def test_each_processor_has_its_own_code(warm):
    assert warm.run(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == COMPILED
    assert warm.run() == LOADED


def test_one_function_under_two_sets_of_flags_is_two_entries(warm):
    script = "from fastreg_kernels.caller import *; print([negated(1), for_python(2)])"
    assert warm.run(script) == [-1, -2]


def test_eight_processes_may_start_at_once(empty, original):
    assert [finish(process)[0] for process in [empty.start() for _ in range(8)]] == [41] * 8
    assert [file.name for file in empty.files()] == [file.name for file in original.files()]
    assert empty.run() == LOADED


def test_truncated_files_are_replaced(warm):
    for file in warm.files():
        os.truncate(file, file.stat().st_size // 2)
    assert warm.run() == COMPILED
    assert warm.run() == LOADED


def test_nothing_needs_a_writable_folder(empty):
    assert empty.run(READ_ONLY + REPORT, NUMBA_CACHE_DIR=None) == COMPILED
    assert not list(empty.root.rglob("*.nbc"))


def test_the_users_folder_serves_when_the_packages_cannot(empty):
    (empty.package / "__pycache__").touch()
    home = {"NUMBA_CACHE_DIR": None, "HOME": str(empty.root), "XDG_CACHE_HOME": None}
    assert [empty.run(**home), empty.run(**home)] == [COMPILED, LOADED]


def test_a_folder_that_others_can_write_is_not_trusted(warm):
    warm.cache.chmod(0o777)
    assert warm.run() == COMPILED


def test_only_a_terminal_hears_of_a_compilation(empty):
    quiet = empty.start(READ_ONLY + REPORT, stderr=subprocess.PIPE)
    assert quiet.communicate()[1] == b""
    screen, terminal = pty.openpty()
    assert [empty.run(stderr=terminal), empty.run(stderr=terminal)] == [COMPILED, LOADED]
    assert os.read(screen, 1000).count(b"fastreg: compiling") == 1
    os.close(screen)
    os.close(terminal)


def test_a_child_forked_while_a_thread_compiles_can_compile(empty):
    script = """
import os, signal, threading, time
from numba.core.compiler_lock import global_compiler_lock
import fastreg_kernels.caller
held = threading.Event()
def compile_slowly():
    with global_compiler_lock:
        held.set()
        time.sleep(0.3)
threading.Thread(target=compile_slowly).start()
held.wait()
if os.fork():
    os._exit(os.wait()[1] != 0)
signal.alarm(200)
"""
    assert empty.run(script + REPORT) == COMPILED


@pytest.mark.parametrize("cached", [False, True])
def test_a_shortcut_is_passed_over_once_and_only_if_it_would_compile(monkeypatch, cached):
    monkeypatch.setattr(KernelCache, "holds", lambda *_: cached)
    table = types.float64[:, ::1]
    getter, moments = shortcut(keep_factor, table, table), np.zeros((HEAD + 1, 2))
    assert (getter() is not None) == cached
    getter()(np.array([[3.0, 4.0]]), moments)
    assert moments[HEAD].tolist() == [3, 4]
