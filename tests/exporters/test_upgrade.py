import numpy as np
import onnx
import pytest

import scatterlab as sl
from scatterlab.graphs.protos import nodes_in

FEEDS = {"data": np.arange(6, dtype="float32").reshape(2, 3), "indices": np.array([[1, 0]]), "flag": np.array(True)}
SIGNATURE = "(float[2,3] data, int64[1,2] indices, bool flag) => (float[2,3] out) <float[1,2] updates = {-1, -2}>"
BRANCHES = """
    [first] a = Scatter (data, indices, updates)
    b = Scatter <axis = -1> (a, indices, updates)
    kept = Unsqueeze <axes = [0]> (b)
    c = Squeeze <axes = [0]> (kept)
    out = If (flag) <
        then_branch = yes () => (float[2,3] x) { x = Scatter <axis = 1> (c, indices, updates) },
        else_branch = no () => (float[2,3] y) { y = Identity (c) }>
"""
FUNCTION = """<domain: "local", opset_import: ["" : 9]>
put <where> (d, i, u) => (o) {{ s = Scatter <axis: int = @where> (d, i, u) {rest} }}"""


def model_of(body, function=""):
    header = '<ir_version: 8, opset_import: ["" : 9, "local" : 1], metadata_props: ["owner" : "us"]>'
    return onnx.parser.parse_model(f"{header} whole {SIGNATURE} {{ {body} }} {function}")


def assert_upgraded(model, opset):
    before = model.SerializeToString()
    upgraded = sl.upgrade(model, opset)
    assert model.SerializeToString() == before
    onnx.checker.check_model(upgraded, full_check=True)
    assert upgraded.opset_import[0].version == opset
    assert upgraded.metadata_props == model.metadata_props
    assert "Scatter" not in [node.op_type for node in nodes_in(upgraded)]
    np.testing.assert_array_equal(*(sl.run(each, feeds=FEEDS).outputs[0] for each in (model, upgraded)))
    return upgraded


@pytest.mark.parametrize("opset", [11, 13, 18, 24])
def test_subgraphs_and_every_kind_of_axis(opset):
    upgraded = assert_upgraded(model_of(BRANCHES), opset)
    assert ("first", ["a"]) in [(node.name, node.output) for node in upgraded.graph.node]
    assert sum(node.op_type == "ScatterElements" for node in nodes_in(upgraded)) == 3


@pytest.mark.parametrize(
    ("rest", "kept"),
    [("o = Neg (s)", 1), ("t = Unsqueeze <axes = [0]> (s) o = Squeeze <axes = [0]> (t)", 0)],
)
def test_functions_are_kept_unless_an_operator_in_them_changed(rest, kept):
    model = model_of("out = local.put <where = 1> (data, indices, updates)", FUNCTION.format(rest=rest))
    assert len(assert_upgraded(model, 18).functions) == kept


def test_external_data(tmp_path):
    model = model_of("out = Scatter (data, indices, updates)")
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.array([[7, 8]], "float32"), "updates"))
    path = tmp_path / "old.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    files = {file: file.read_bytes() for file in tmp_path.iterdir()}
    onnx.save(sl.upgrade(onnx.load(path, load_external_data=False), 18), tmp_path / "new.onnx")
    for upgraded in (sl.upgrade(path, 18), tmp_path / "new.onnx"):
        assert sl.run(upgraded, feeds=FEEDS).outputs[0].tolist() == [[0, 8, 2], [7, 4, 5]]
    assert files == {file: file.read_bytes() for file in files}


def test_a_scatter_left_in_a_newer_model_is_replaced():
    model = model_of("out = Scatter (data, indices, updates)")
    model.opset_import[0].version = 12
    assert [node.op_type for node in sl.upgrade(model, 13).graph.node] == ["ScatterElements"]


@pytest.mark.parametrize("opset", [8, 10, 99, "18"])
def test_an_opset_without_scatter_elements_is_refused(opset):
    with pytest.raises(sl.ScatterError, match="Choose from 11"):
        sl.upgrade(model_of(BRANCHES), opset)
