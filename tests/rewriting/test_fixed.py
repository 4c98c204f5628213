"""Scatters with fixed positions. Old and new are compared in plain ONNX Runtime, at sizes that are new to both."""

import numpy as np
import onnx
import pytest
import torch
from patterns import FIXED, box_corners, diagonal, exported, fixed_case
from rewriting.plain import EVERY_SCATTER, operators, plain_run

import scatterlab as sl
from scatterlab.exporters.protobuf import build_nodes
from scatterlab.graphs.editing import names_in, normalize, splice
from scatterlab.graphs.scopes import to_ir, to_proto
from scatterlab.graphs.shapes import ShapeInference
from scatterlab.rewriting.assembling import STYLES
from scatterlab.rewriting.chains import ChainBuilder, find_chains

pytestmark = pytest.mark.filterwarnings("ignore")


def assert_same_at(sizes, axis, old, new, feeds):
    for size in sizes:
        given = {
            name: array.take(np.arange(size) % array.shape[axis], axis) + np.float32(size)
            for name, array in feeds.items()
        }
        np.testing.assert_allclose(plain_run(new, given)[0], plain_run(old, given)[0], 1e-5, 1e-5)


@pytest.mark.parametrize(("exporter", "is_dynamic"), [("torchscript", False), ("torchscript", True), ("dynamo", True)])
@pytest.mark.parametrize("function", FIXED, ids=lambda function: function.__name__)
@pytest.mark.sampled(5)
def test_every_pattern_loses_every_scatter(function, exporter, is_dynamic):
    old, feeds = fixed_case(function, exporter, is_dynamic)
    before = old.SerializeToString()
    new = sl.rewrite(old, avoid=EVERY_SCATTER)
    new.report.assert_passes()
    assert old.SerializeToString() == before and not new.kept and not operators(new.model) & set(EVERY_SCATTER)
    assert all("positions are fixed" in change.reason for change in new.changes)
    assert "Range" not in operators(new.model)
    assert (list(new.model.graph.input), list(new.model.graph.output)) == (
        list(old.graph.input),
        list(old.graph.output),
    )
    onnx.checker.check_model(new.model, full_check=True)
    assert_same_at((1, 7) if is_dynamic else (len(feeds["input_0"]),), 0, old, new.model, feeds)


def test_by_default_a_chain_becomes_one_step_and_what_is_faster_as_a_scatter_stays():
    new = sl.rewrite(fixed_case(box_corners, "dynamo", True)[0])
    assert [len(change.nodes) for change in new.changes] == [4] and not new.kept
    (kept,) = sl.rewrite(fixed_case(diagonal, "torchscript", False)[0]).kept
    assert "no replacement is faster" in kept.reason


def random_chain(seed):
    """A function of an array [batch, 6, 5, 8] that writes into it a few times, and reads from it in between."""
    chance, sizes = np.random.default_rng(seed), (6, 5, 8)

    def member(size, may_list):
        start, kind = int(chance.integers(size)), chance.integers(5 if may_list else 4)
        stop = int(chance.integers(start + 1, size + 1))
        listed = torch.tensor(chance.permutation(size)[: chance.integers(1, size)])
        return [
            slice(None),
            slice(start, stop),
            slice(start, None, int(chance.integers(2, 4))),
            start - size * int(chance.integers(2)),
            listed,
        ][kind]

    steps = []
    for _ in range(chance.integers(1, 5)):
        key = [member(size, may_list=False) for size in sizes]
        if not any(isinstance(each, int) for each in key):
            place = chance.integers(3)
            key[place] = member(sizes[place], may_list=True)
        steps.append(((slice(None), *key), chance.integers(4)))

    def function(x):
        y = x * 2
        for key, kind in steps:
            y[key] = [y[key] + 1, x[key], x[key].flip(0) * 3, y[key] * 0 + 7][kind] if kind < 3 else 7.0
        return y + y[:, :1]

    return function


@pytest.mark.parametrize(
    ("exporter", "seed"), [*(("torchscript", n) for n in range(40)), *(("dynamo", n) for n in range(40, 46))]
)
@pytest.mark.sampled(5)
def test_random_chains_of_writes_in_every_style(exporter, seed):
    old, feeds = exported(random_chain(seed), [torch.randn(2, 6, 5, 8)], exporter, [0] if seed % 3 else [])
    for style in STYLES:
        normalize(model := to_ir(old))
        chains, reasons = find_chains(ShapeInference(model), model.graph)
        assert not reasons
        taken = names_in(model)
        splice(model, [build_nodes(ChainBuilder(chain, style).results(), taken) for chain in chains])
        new = to_proto(model)
        assert not operators(new) & set(EVERY_SCATTER)
        assert_same_at((1, 5) if seed % 3 else (2,), 0, old, new, feeds)


def writing(key):
    def function(x):
        y = x * 2
        y[key] = x[key] + 1
        return y

    return function


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize(
    "key", [np.s_[:, 1:], np.s_[:, :-1, 2:], np.s_[:, -2:, ::2], np.s_[:, 0], np.s_[:, -1, 1]], ids=str
)
@pytest.mark.sampled(2)
def test_a_stretch_of_a_free_axis(key, exporter):
    old, feeds = exported(writing(key), [torch.randn(3, 6, 4)], exporter, [0, 1])
    new = sl.rewrite(old, avoid=EVERY_SCATTER)
    assert all("positions are fixed" in change.reason for change in new.changes) and not new.kept
    assert_same_at((2, 3, 11), 1, old, new.model, feeds)


@pytest.mark.parametrize("key", [np.s_[:, :300], np.s_[:, ::2], np.s_[:, 200:]], ids=str)
def test_what_looks_whole_at_small_sizes_is_still_right_at_large_ones(key):
    old, feeds = exported(writing(key), [torch.randn(2, 250)], "torchscript", [1])
    for avoid in ((), EVERY_SCATTER):
        assert_same_at((3, 301, 700), 1, old, sl.rewrite(old, avoid=avoid).model, feeds)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_a_reduction_into_distinct_fixed_cells(reduction):
    call = sl.scatter_nd(np.arange(12.0).reshape(4, 3), [[3], [-4]], [[1, 9, 20], [5, -1, 2]], reduction)
    old = sl.export(call, constants=["indices"])
    new = sl.rewrite(old.model, avoid="ScatterND")
    assert "positions are fixed" in new.changes[0].reason
    np.testing.assert_array_equal(plain_run(new.model, old.feeds)[0], call.result())
