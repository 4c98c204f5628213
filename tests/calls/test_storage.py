import json
from pathlib import Path

import numpy as np
import pytest

import scatterlab as sl
from scatterlab.calls.operation import OPERATIONS
from scatterlab.calls.sampling import random_call
from scatterlab.dtypes import dtype_named

SAVED = Path(__file__).parent / "saved"


def round_trip(call, tmp_path):
    call.save(tmp_path / "call.json")
    json.loads((tmp_path / "call.json").read_text(), parse_constant=pytest.fail)
    return sl.load(tmp_path / "call.json")


@pytest.mark.parametrize("operation", OPERATIONS)
def test_random_calls_come_back_equal(operation, tmp_path):
    for seed in range(40):
        call = random_call(seed, operation)
        assert round_trip(call, tmp_path) == call


@pytest.mark.parametrize("size", [4000, 65536])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int64"])
def test_any_bits_come_back(dtype, size, tmp_path):
    data = np.frombuffer(np.random.default_rng(0).bytes(size * dtype_named(dtype).itemsize), dtype_named(dtype))
    call = sl.scatter(data, 0, [], 0)
    assert round_trip(call, tmp_path) == call


def test_edge_scalars_and_invalid_calls_come_back(tmp_path):
    for value in (float("nan"), float("-inf"), -0.0, 2**63 - 1, True):
        call = sl.setitem([0.0], np.s_[: 2**62, ..., None, 5], value, check=False)
        loaded = round_trip(call, tmp_path)
        assert repr(loaded.arguments["value"]) == repr(value)
        assert loaded == call
        assert loaded.problems == call.problems != []


def test_version_1_keeps_opening():
    call = sl.load(SAVED / "version-1.json")
    expected = np.array([[np.nan, -0.0, np.inf], [0.1, 7.0, 7.0]], np.float32)
    assert call.result().tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "Upgrade scatterlab"),
        ('"setitem"', '"os.system"', "no operation"),
        ("[2, 3]", "[2, 4]", "needs 8 values, but it has 6"),
        ("[2, 3]", "[1000000, 1000000]", "past the limit"),
        ('"float32"', '"object"', "its dtype is 'object'"),
        ("[1]", "[1.5]", "sizes"),
        ("[-1]", "[0.5]", "not int64"),
        ('"op": "="', '"op": "=",', "line"),
    ],
)
def test_a_damaged_file_names_its_cause(old, new, message, tmp_path):
    text = (SAVED / "version-1.json").read_text()
    assert old in text
    (tmp_path / "call.json").write_text(text.replace(old, new))
    with pytest.raises(sl.ScatterError, match=message):
        sl.load(tmp_path / "call.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_opens(encoding, tmp_path):
    (tmp_path / "call.json").write_text((SAVED / "version-1.json").read_text(), encoding=encoding, newline="\r\n")
    assert sl.load(tmp_path / "call.json") == sl.load(SAVED / "version-1.json")
