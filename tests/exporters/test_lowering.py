import subprocess
import sys

import numpy as np
import onnx
import pytest
from oracles import ONNX_OPERATIONS, TORCH_OPERATIONS, assert_same, opinfo_cases

import scatterlab as sl
from scatterlab.calls.sampling import random_call
from scatterlab.dtypes import DTYPES, is_float
from scatterlab.exporters.lowerings.table import lowest_opset
from scatterlab.graphs.protos import OPSETS, declared_shape, nodes_in
from scatterlab.verdicts.judge import judge


def operators(exported):
    return [node.op_type for node in exported.model.graph.node]


def assert_right(exported, call, provider="cpu"):
    (found,) = sl.run(exported, provider=provider, feeds=exported.feeds_for(call)).outputs
    judgement = judge(call, found)
    assert judgement.is_right, f"{judgement.detail}\n{exported.request}\n{call.to_code()}"
    return found


def checked_export(call, **options):
    exported = sl.export(call, **options)
    onnx.checker.check_model(exported.model, full_check=True)
    assert all(node.doc_string.endswith(".") for node in nodes_in(exported.model))
    return exported


def newest_runtime_opset():
    call = sl.scatter([0.0], 0, [0], 1.0)
    return max(
        row.opset
        for row in sl.compare(call, exporters="scatterlab", opsets=OPSETS, providers="cpu").rows
        if row.verdict == "match"
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.sampled(1)
def test_every_opinfo_sample_matches_torch(dtype):
    for call, expected in opinfo_cases(dtype):
        found = assert_right(checked_export(call), call)
        if not call.trace().order_dependent:
            assert_same(found, expected, call, spacings=4 if is_float(expected.dtype) else 0)


@pytest.mark.parametrize("opset", OPSETS)
@pytest.mark.sampled(3)
def test_every_opset_static_and_dynamic(opset):
    provider = "cpu" if opset <= newest_runtime_opset() else "reference"
    for call, _ in opinfo_cases("float32")[opset % 3 :: 3]:
        for dynamic in (False, True):
            exported = checked_export(call, opset=opset, dynamic=dynamic)
            assert exported.opset == opset
            assert exported.model.ir_version == min(row[1] for row in onnx.helper.VERSION_TABLE if row[2] == opset)
            assert_right(exported, call, provider)


@pytest.mark.parametrize("operation", TORCH_OPERATIONS)
@pytest.mark.sampled(3)
def test_a_dynamic_export_reruns_at_other_shapes(operation):
    sizes = set()
    for seed in range(120 if operation in ("setitem", "index_put", "scatter_reduce") else 50):
        call = random_call(seed, operation)
        opset = max((11, 12, 13, 14, 16, 18, 18, 23)[seed % 8], lowest_opset(call)[0])
        exported = checked_export(call, opset=opset, dynamic=True, lowering=(None, "elements", "nd")[seed % 3])
        for variant in range(5):
            other = random_call(seed, operation, variant)
            assert_right(exported, other)
            sizes.update(size for array in other.arrays.values() for size in array.shape)
    assert {0, 1, 4} <= sizes


@pytest.mark.parametrize("operation", TORCH_OPERATIONS)
@pytest.mark.sampled(3)
def test_any_array_may_be_a_constant(operation):
    generator = np.random.default_rng(0)
    for seed in range(1000, 1080):
        call = random_call(seed, operation)
        constants = [name for name in call.arrays if generator.random() < 0.5]
        opset = max((11, 16, 18)[seed % 3], lowest_opset(call)[0])
        exported = checked_export(call, opset=opset, constants=constants, dynamic=seed % 2 == 0)
        assert set(exported.feeds) == set(call.arrays) - set(constants)
        assert_right(exported, call)


@pytest.mark.parametrize("operation", ONNX_OPERATIONS)
def test_an_onnx_builder_is_exactly_its_node(operation):
    for seed in range(40):
        call = random_call(seed, operation)
        exported = checked_export(call, opset=max(18, lowest_opset(call)[0]), dynamic=seed % 2 == 0)
        assert operators(exported) == [operation.title().replace("_", "").replace("Nd", "ND")]
        # The evaluator drops NaN under max and min.
        if all(not np.isnan(array.astype(float)).any() for array in call.arrays.values()):
            assert_right(exported, call, "reference")


def test_a_plain_scatter_is_one_node():
    assert operators(sl.export(sl.scatter([[0.0, 0.0]], 1, [[1]], [[5]]))) == ["ScatterElements"]


def test_index_put_has_both_lowerings():
    call = sl.index_put(np.zeros((2, 3, 4), "float32"), (None, [0, -1], [1, 3]), [[1, 2], [3, 4]])
    by_elements, by_tuples = (sl.export(call, lowering=lowering) for lowering in ("elements", "nd"))
    assert "ScatterElements" in operators(by_elements) and "Transpose" not in operators(by_elements)
    assert {"Transpose", "ScatterND"} <= set(operators(by_tuples))
    assert_right(by_elements, call)
    assert_right(by_tuples, call)


def test_accumulating_rows_does_not_meet_the_runtimes_race():
    call = sl.index_add(np.zeros((2, 64), "float32"), 0, np.zeros(20000, int), np.ones((20000, 64), "float32"))
    providers = [sl.Provider("cpu", threads=4)]
    rows = sl.compare(call, exporters="scatterlab", opsets=[11, 18], providers=providers, repeats=3).rows
    assert [row.verdict for row in rows] == ["match", "match"]


@pytest.mark.parametrize(
    ("call", "opset", "lowest"),
    [
        (sl.scatter([0.0], 0, [0], 1.0), 10, 11),
        (random_call(300, "scatter_add"), 12, 13),
        (sl.scatter_nd([0.0], [[0]], [1], "add"), 15, 16),
        (sl.scatter_elements([0.0], [0], [1], reduction="max"), 17, 18),
        (sl.scatter_elements([0.0], [0], [1], reduction="mean"), 18, 29),
        (sl.tensor_scatter([[0.0]], [[1]], axis=1), 18, 24),
    ],
)
def test_a_refusal_names_the_lowest_opset_that_works(call, opset, lowest):
    with pytest.raises(sl.ScatterError, match=f"lowest opset that works is {lowest}"):
        sl.export(call, opset=opset)
    checked_export(call, opset=lowest)


def test_dynamic_frees_every_size_but_those_that_broadcast():
    call = sl.index_put(np.zeros((1, 3, 4), "float32"), (None, [[0], [1]], [1, 3, 2]), np.ones((1, 1, 3), "float32"))

    def fixed(dynamic):
        inputs = sl.export(call, dynamic=dynamic).model.graph.input
        return {
            entry.name: [size if isinstance(size, int) else None for size in declared_shape(entry)] for entry in inputs
        }

    assert fixed(True) == {"data": [None] * 3, "indices_1": [None, 1], "indices_2": [None], "values": [None, 1, None]}
    assert fixed({"data": [-1]})["data"] == [1, 3, None]
    assert fixed({"data": 0})["values"] == [1, 1, 3]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (sl.scatter_add([0.0, 0.0], 0, [0], [1]), "is scatter_add"),
        (sl.scatter([0.0, 0.0], 0, [0], 2.0), "src is 2.0, but the export fixed it at 1.0"),
        (sl.scatter([0.0, 0.0], 0, [1], 1.0), "index is a constant"),
        (sl.scatter([0.0], 0, [0], 1.0), "shape"),
        (sl.scatter([0, 0], 0, [0], 1.0), "dtype"),
    ],
)
def test_feeds_for_refuses_what_the_export_fixed(other, message):
    with pytest.raises(sl.ScatterError, match=message):
        sl.export(sl.scatter([0.0, 0.0], 0, [0], 1.0), constants=["index"]).feeds_for(other)


@pytest.mark.parametrize(
    "options",
    [
        {"exporter": "jit"},
        {"opset": "18"},
        {"opset": 99},
        {"constants": ["x"]},
        {"dynamic": {"data": [3]}},
        {"lowering": "flat"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(sl.ScatterError):
        sl.export(sl.scatter([0.0], 0, [0], 1.0), **options)


def test_our_export_does_not_import_torch():
    code = "import sys, scatterlab as sl; sl.compare(sl.scatter([0.], 0, [0], 1.), exporters='scatterlab'); "
    code += "print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(
    ("shape", "key"),
    [
        ((2, 4), np.s_[[5], 2:2]),
        ((2, 0), np.s_[[5]]),
        ((0, 2), np.s_[:, [5]]),
        ((2, 2, 0), np.s_[[5], np.array([7], "int32")]),
        ((2, 2), np.s_[[[5]], np.zeros(0, int)]),
    ],
)
def test_a_dynamic_graph_does_not_look_at_an_index_that_writes_nothing(shape, key):
    for op in ("=", "+="):
        for lowering in (None, "elements", "nd"):
            call = sl.setitem(np.ones(shape, "float32"), key, 1, op)
            assert (sl.run(sl.export(call, dynamic=True, lowering=lowering)).outputs[0] == 1).all()
    call = sl.index_fill(np.ones((2, 0), "float32"), 0, [5], 3)
    assert sl.run(sl.export(call, dynamic=True)).outputs[0].shape == (2, 0)


@pytest.mark.parametrize("reduce", ["amax", "amin"])
@pytest.mark.parametrize("include_self", [True, False])
def test_a_large_maximum_keeps_nan_wherever_there_is_one(reduce, include_self):
    generator = np.random.default_rng(0)
    data, source = generator.random((300, 256), "float32"), generator.random((400, 256), "float32")
    index = generator.integers(0, 299, source.shape)
    for build, entries in ((sl.scatter_reduce, index), (sl.index_reduce, index[:, 0])):
        exported = sl.export(build(data, 0, entries, source, reduce, include_self=include_self))
        assert "If" in [node.op_type for node in exported.model.graph.node]
        for in_data, in_source in ((0.5, 0.5), (np.nan, 0.5), (0.5, np.nan), (np.inf, -np.inf)):
            data[::7, 3], source[::5, 4] = in_data, in_source
            call = build(data, 0, entries, source, reduce, include_self=include_self)
            np.testing.assert_array_equal(sl.run(exported, feeds=exported.feeds_for(call)).outputs[0], call.result())


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_a_dynamic_index_add_takes_an_empty_axis_as_torch_does(dim, opset):
    def call_with(size, entries):
        shape, source_shape = [2, 3, 4], [2, 3, 4]
        shape[dim], source_shape[dim] = size, len(entries)
        return sl.index_add(np.ones(shape, "float32"), dim, entries, np.full(source_shape, 2, "float32"))

    exported = sl.export(call_with(5, [4, 0]), dynamic=True, opset=opset)
    for call in (call_with(0, [7, 0]), call_with(1, [0, 0, 0]), call_with(6, [5])):
        (found,) = sl.run(exported, feeds=exported.feeds_for(call)).outputs
        np.testing.assert_array_equal(found, call.result(), strict=True)
