"""When the compiled kernel is used, and that it holds up among threads, forks and unwritable folders."""

import os
import shutil
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import scatterlab as sl
from scatterlab.calls.call import writes_of
from scatterlab.kernels import dispatch, reference
from scatterlab.kernels.cpu import buffers, kernel

PRELUDE = """
import os, sys
import numpy as np
import scatterlab as sl
from scatterlab.calls.call import writes_of
from scatterlab.kernels import dispatch

def rows(count):
    return sl.index_add(np.zeros((2**13, 64), "float32"), 0, np.arange(count) % 2**13, np.ones((count, 64), "float32"))

def check(count):
    assert (dispatch.apply(writes_of(rows(count)), threads=3, compiled=True) == count // 2**13).all()
"""


def run(script, cwd=None, **environment):
    command = [sys.executable, "-c", PRELUDE + script]
    child = subprocess.run(command, env=os.environ | environment, cwd=cwd, capture_output=True, text=True, timeout=240)
    assert child.returncode == 0, child.stderr
    return child.stdout


def test_small_calls_never_load_the_compiler_and_large_ones_do():
    run("""
dispatch.PATIENCE_SECONDS = 0
sl.scatter_add(np.zeros(9, "float32"), 0, np.arange(9999) % 9, np.ones(9999, "float32")).result()
dispatch.PATIENCE_SECONDS = 3600
rows(2**10).result()
assert "numba" not in sys.modules and "llvmlite" not in sys.modules
assert (rows(2**14).result() == 2).all()
assert "numba" in sys.modules
""")


def test_calls_in_between_are_compiled_once_they_have_cost_enough(monkeypatch):
    monkeypatch.setattr(dispatch, "_seconds_on_numpy", type(dispatch._seconds_on_numpy)(float))
    monkeypatch.setattr(dispatch, "PATIENCE_SECONDS", 1e-9)
    call = sl.scatter(np.zeros((64, 25600), "float32"), 1, np.zeros((64, 100), int), 1.0)
    first = call.result()
    assert writes_of(call) not in kernel.plans
    np.testing.assert_array_equal(call.result(), first)
    assert writes_of(call) in kernel.plans


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True])
def test_a_bad_thread_count_is_refused(threads):
    with pytest.raises(sl.ScatterError, match="threads is"):
        dispatch.apply(writes_of(sl.put([1.0], [0], [2.0])), threads=threads)


def test_nothing_outlives_a_call():
    call = sl.index_add(np.zeros((2**16, 64), "float32"), 0, [1], np.ones((1, 64), "float32"))
    result = dispatch.apply(writes_of(call), threads=2)
    watched = [weakref.ref(writes_of(call)), weakref.ref(result.base.base.block)]
    del call, result
    deadline = time.monotonic() + 60 * buffers.KEPT_SECONDS
    while any(each() is not None for each in watched) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert all(each() is None for each in watched)


def test_many_threads_can_call_at_once():
    random = np.random.default_rng(0)
    data, source = random.random((2**13, 64), "float32"), random.random((3000, 64), "float32")
    calls = [sl.index_add(data, 0, random.integers(0, 2**13, 3000), source) for _ in range(3)]
    calls.append(sl.index_reduce(data, 0, random.integers(0, 2**13, 3000), source, "mean"))
    expected = [reference.apply(writes_of(call)).tobytes() for call in calls]

    def is_right(turn):
        found = dispatch.apply(writes_of(calls[turn % 4]), threads=1 + turn % 3, compiled=True)
        return found.tobytes() == expected[turn % 4]

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(is_right, range(600)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.wide
def test_beside_torch_and_onnx_runtime_and_after_a_fork_in_mid_call():
    script = """
import signal, threading, time
import onnxruntime, torch
torch.ones(2**22).sum()
stop = threading.Event()

def keep_busy():
    while not stop.is_set():
        check(2**13)

def fork(threaded):
    if not (child := os.fork()):
        signal.alarm(120)
        check(2**13), check(2**16)
        os._exit(int(threaded and threading.active_count() == 1))
    assert os.waitpid(child, 0)[1] == 0

busy = threading.Thread(target=keep_busy)
busy.start()
try:
    # The first fork comes while the other thread is loading Numba, and the rest while it is in a kernel.
    while "numba" not in sys.modules:
        time.sleep(0.001)
    fork(threaded=False)
    check(2**13)
    for _ in range(5):
        time.sleep(0.05)
        fork(threaded=True)
finally:
    stop.set()
"""
    run(script, ORT_DISABLE_TELEMETRY="1")


@pytest.mark.wide
def test_an_install_that_cannot_be_written_to(tmp_path):
    install = tmp_path / "site" / "scatterlab"
    shutil.copytree(Path(sl.__file__).parent, install, ignore=shutil.ignore_patterns("__pycache__", "static"))
    # A file where a folder should go stops root too, which permissions do not.
    (install / "kernels" / "cpu" / "__pycache__").touch()
    (tmp_path / "blocked").touch()
    script = f"""
check(2**16)
from scatterlab.kernels.cpu import library
assert library.__file__.startswith({str(install)!r})
print(sorted({{function.cache_hits for function in library._loaded.values()}}))
"""

    def hits(home):
        return run(script, install.parent, HOME=str(home), XDG_CACHE_HOME=str(home), NUMBA_CACHE_DIR="").strip()

    assert hits(tmp_path / "blocked") == "[0]"
    assert [hits(tmp_path / "home"), hits(tmp_path / "home")] == ["[0]", "[1]"]
    for cached in (tmp_path / "home").rglob("*write_runs*.nbc"):
        cached.write_bytes(b"damaged")
    assert hits(tmp_path / "home") == "[0, 1]"
