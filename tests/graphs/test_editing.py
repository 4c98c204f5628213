"""Scopes, cutting out and splicing in. Each model is compared with its original in plain ONNX Runtime."""

import numpy as np
import onnx
import pytest
from rewriting.plain import EVERY_SCATTER, plain_run

import scatterlab as sl
from scatterlab.exporters.protobuf import build_nodes
from scatterlab.graphs.altering import with_fixed_draws
from scatterlab.graphs.runnable import Runnable
from scatterlab.rewriting import fixed, safe
from scatterlab.verdicts.judge import MATCH

HEADER = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>'
DEFAULT = """(float[3] x, float[1] u) => (float[3] y) { y = local.F (x, u) }
    <domain: "local", opset_import: ["" : 18]> F <r: string = "add"> (x, u) => (y) {
    i = Constant <value = int64[1] {1}> () y = ScatterElements <reduction: string = @r> (x, i, u) }"""
HIDDEN = """(float[3] x, float[1] u) => (float[3] y, int64 k) <int64 i = {0}, int64 n = {3}, int64[1] axis = {0},
    bool go = {1}> { k = Identity (i) y = Loop (n, go, x) <body = body (int64 i, bool c, float[3] s)
    => (bool d, float[3] t) { d = Identity (c) j = Unsqueeze (i, axis) t = ScatterElements (s, j, u) }> }"""
SIBLINGS = """(float[3] x, float[1] u) => (float[3] y) <bool no = {0}> { y = If (no) <
    then_branch = a () => (float[3] t) { i = Constant <value = int64[1] {0}> () t = ScatterElements (x, i, u) },
    else_branch = b () => (float[3] t) { i = Constant <value = int64[1] {2}> () t = ScatterElements (x, i, u) }> }"""
FEEDS = {"x": np.float32([1, 2, 3]), "u": np.float32([10])}


def parse(graph):
    return onnx.parser.parse_model(f"{HEADER} g {graph}")


@pytest.mark.parametrize("options", [{"avoid": EVERY_SCATTER}, {"opset": 13}, {"opset": 21}], ids=str)
@pytest.mark.parametrize("graph", [DEFAULT, HIDDEN, SIBLINGS], ids=["a default", "a hidden name", "siblings"])
def test_scopes_and_a_functions_defaults_are_followed(graph, options):
    expected = plain_run(parse(graph), FEEDS)[0]
    np.testing.assert_array_equal(plain_run(sl.rewrite(parse(graph), **options).model, FEEDS)[0], expected)
    np.testing.assert_array_equal(sl.load(parse(graph), feeds=FEEDS).calls[-1].result(), expected)


@pytest.mark.parametrize("scale", [1e-8, 1.0])
@pytest.mark.parametrize("index", ["constant", "input"])
@pytest.mark.parametrize("guard", ["each change", "the whole model"])
def test_a_wrong_replacement_is_refused(guard, index, scale, monkeypatch):
    def wrongly(results, taken):
        new = build_nodes(results, taken)
        name, new.node[-1].output[0] = new.node[-1].output[0], "right"
        new.node.add(op_type="Neg", name="wrong", input=["right"], output=[name])
        return new

    monkeypatch.setattr(fixed, "build_nodes", wrongly)
    monkeypatch.setattr(safe, "build_nodes", wrongly)
    monkeypatch.setattr("scatterlab.rewriting.removing.build_nodes", wrongly)
    if guard == "the whole model":
        monkeypatch.setattr("scatterlab.rewriting.subgraphs.Subgraph.check", lambda *_: MATCH)
    signature = "(float[3] x, float[1] u, int64[1] i)" if index == "input" else "(float[3] x, float[1] u)"
    constants = f"<float scale = {{{scale}}}{'' if index == 'input' else ', int64[1] i = {1}'}>"
    model = parse(f"{signature} => (float[3] y) {constants} {{ s = ScatterElements (x, i, u) y = Mul (s, scale) }}")
    message = "could not be shown to give the same values" if guard == "each change" else "failed its check"
    with pytest.raises(sl.ScatterError, match=message):
        sl.rewrite(model, avoid=EVERY_SCATTER)


@pytest.mark.parametrize(
    ("node", "mean"),
    [
        ("y = RandomNormal <shape = [4000], mean = 3.0, scale = 0.5> ()", 3),
        ("y = RandomUniformLike <low = 2.0, high = 6.0> (x)", 4),
        ("y = Bernoulli (x)", 0.25),
        ("y = Dropout (x, half, yes)", 0.25),
        ("logs = Log (odds) k = Multinomial <sample_size = 4000> (logs) y = Cast <to = 1> (k)", 0.75),
    ],
)
def test_fixed_draws_are_steady_and_keep_their_distribution(node, mean):
    constants = "<float half = {0.5}, bool yes = {1}, float[1, 2] odds = {1, 3}>"
    model = parse(f"(float[n] x) => (float[] y) {constants} {{ {node} }}")
    steady = with_fixed_draws(Runnable(model, {})).proto
    first, second = (plain_run(steady, {"x": np.full(4000, 0.25, "f")})[0] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert first.std() > 0.1 and first.mean() == pytest.approx(mean, rel=0.08)
