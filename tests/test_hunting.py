import json
import re
import runpy
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import scatterlab as sl
from scatterlab.cli import main

OPTIONS = {"cases": 100, "exporters": ["torchscript"]}
DOCS = Path(__file__).parents[1] / "docs"
#: The verdict that docs/hunting.md gives for each script.
VERDICTS = {
    name: verdict
    for verdict, name in re.findall(
        r"(?m)^\| \w+ \| `(\w+)` \|.*\(findings/(\w+)\.py\)", (DOCS / "hunting.md").read_text(encoding="utf-8")
    )
}
#: The type of each script's first exception, and a part of its message or of the line that raises it.
FAILURES = {
    "dynamo_0d_data": ("Fail", "axis 0 is not in valid range"),
    "dynamo_0d_index": ("InvalidArgument", "Indices rank=0. Input rank=1"),
    "dynamo_0d_key": ("GuardOnDataDependentSymNode", "Could not extract specialized integer"),
    "dynamo_amax_nan": ("AssertionError", "ACTUAL: array([0.]) DESIRED: array([nan])"),
    "dynamo_diagonal": ("AssertionError", "expected to have an entirely functional graph"),
    "dynamo_empty_index_rank": ("InvalidArgument", "Indices and updates must have the same rank"),
    "dynamo_larger_source": ("InvalidArgument", "Indices vs updates dimensions differs at position=0"),
    "dynamo_mask_and_empty_index": ("PendingUnbackedSymbolNotFound", "not in returned outputs"),
    "dynamo_mean": ("AssertionError", "ACTUAL: array([1.]) DESIRED: array([0.5])"),
    "dynamo_mixed_index_dtypes": ("Fail", "(Concat) bound to different types (tensor(int32) and tensor(int64)"),
    "runtime_max_drops_nan": ("AssertionError", "ACTUAL: array([0.]) DESIRED: array([nan])"),
    "torchscript_0d_data": ("Fail", "axis 0 is not in valid range"),
    "torchscript_0d_index": ("InvalidArgument", "Indices rank=0. Input rank=1"),
    "torchscript_0d_int32_key": ("InvalidGraph", "Type 'tensor(int32)' of input parameter"),
    "torchscript_accumulate_duplicates": ("AssertionError", "ACTUAL: array([0.]) DESIRED: array([1.])"),
    "torchscript_accumulate_mask": ("InvalidArgument", "updates shape: {1}, indices shape: {2,1}"),
    "torchscript_amax_nan": ("AssertionError", "ACTUAL: array([0.]) DESIRED: array([nan])"),
    "torchscript_empty_index_rank": ("InvalidArgument", "Indices and updates must have the same rank"),
    "torchscript_empty_slices": ("InvalidArgument", "Indices vs updates dimensions differs at position=1"),
    "torchscript_larger_source": ("InvalidArgument", "Indices vs updates dimensions differs at position=0"),
    "torchscript_legacy_reduce": ("AssertionError", "number of arguments (5) and their descriptors (4)"),
    "torchscript_mask_and_indices": ("RuntimeError", "Only consecutive 1-d tensor indices are supported"),
    "torchscript_negative_dim": ("InvalidArgument", "Indices and updates must have the same rank"),
    "torchscript_new_axis": ("AssertionError", "ACTUAL: array([0.]) DESIRED: array([1.])"),
    "torchscript_new_axis_update": ("AssertionError", "ACTUAL: array([0.]) DESIRED: array([-1.])"),
    "torchscript_none_index": ("InvalidGraph", "input 0 is marked single but has an empty string"),
    "torchscript_row_mask": ("AssertionError", "assert (found.shape, found.dtype) =="),
    "torchscript_slice_past_the_ends": ("IndexError", "start out of range"),
}


@pytest.fixture(scope="module")
def serial():
    return sl.hunt(**OPTIONS)


@pytest.mark.upstream
def test_findings_are_distinct_small_and_real(serial):
    assert len(serial) >= 3 and serial.examined == 100
    assert len({(each.call, each.cause) for each in serial}) == len(serial)
    for each in serial:
        assert each.shrunk and max(array.size for array in each.call.arrays.values()) <= 12, each
        (row,) = sl.compare(each.call, exporters=each.exporter, providers=each.provider, diagnose=False).rows
        assert row.verdict == each.verdict


@pytest.mark.upstream
def test_the_dropped_nan_is_found_without_being_told(serial):
    assert any(each.cause == "NaN" and each.call.arguments.get("reduce") in ("amax", "amin") for each in serial)


def test_a_dask_cluster_finds_the_same(serial):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        assert sl.hunt(**OPTIONS, executor=client.get_executor()) == serial


@pytest.mark.upstream
def test_an_interrupted_hunt_keeps_what_it_found():
    class Interrupting(ThreadPoolExecutor):
        def submit(self, work, number):
            def interrupt():
                raise KeyboardInterrupt

            return super().submit(work, number) if number < 30 else super().submit(interrupt)

    with Interrupting(1) as executor:
        found = sl.hunt(**OPTIONS, executor=executor)
    assert found.interrupted and found.examined == 30
    assert found and not any(each.shrunk for each in found)


@pytest.mark.wide
def test_our_own_exporter_gives_nothing(capsys):
    assert main(["hunt", "--cases", "400", "--exporter", "scatterlab", "--opset", "13", "--opset", "18", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"examined": 400, "interrupted": False, "findings": []}


def test_findings_are_saved_with_scripts_and_overwrite_nothing(serial, tmp_path):
    serial.save(tmp_path)
    serial.save(tmp_path)
    assert len(list(tmp_path.glob("*.py"))) == 2 * len(serial)
    assert {sl.load(path) for path in tmp_path.glob("*.json")} == {each.call for each in serial}


def test_the_page_lists_every_script():
    assert {path.stem for path in (DOCS / "findings").glob("*.py")} == set(VERDICTS) == set(FAILURES)


@pytest.mark.upstream(update="docs/hunting.md, docs/findings/ and FAILURES in this file")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FAILURES)
@pytest.mark.sampled(3)
def test_each_documented_finding_still_fails(name):
    script = str(DOCS / "findings" / f"{name}.py")
    with pytest.raises(Exception) as caught:
        runpy.run_path(script)
    line = next(frame.line for frame in traceback.extract_tb(caught.tb) if frame.filename == script)
    # The dynamo exporter wraps the cause in errors of its own.
    error = caught.value
    while error.__cause__ is not None:
        error = error.__cause__
    kind, message = FAILURES[name]
    assert type(error).__name__ == kind, error
    assert message in " ".join(f"{line} {error}".split())
    # `wrong` means that the script got as far as checking an answer. An exporter can fail an assertion too.
    checks_the_answer = line.startswith(("assert (found.shape", "np.testing."))
    assert VERDICTS[name] == ("wrong" if checks_the_answer else "error"), line
