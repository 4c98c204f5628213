"""A model that a script builds or changes, and the ways in which a script can hide work or state from the watcher."""

import numpy as np
import onnx
import pytest
from programs.test_script_steps import ADD, EXPORTED, MODEL, START, report_on

import scatterlab as sl
from scatterlab.programs.scripts.unrun_lines import unwatched_work

LOADED = EXPORTED + 'model = onnx.load("m.onnx")\n'
BREAK = 'next(node for node in model.graph.node if node.op_type == "ScatterElements").attribute[1].s = b"mul"\n'
RUN = """session = ort.InferenceSession(model.SerializeToString())
session.run(None, {each.name: array.numpy() for each, array in zip(session.get_inputs(), (x, i))})
"""
RENAME = 'model = onnx.compose.add_prefix(model, "p_")\n'
BARE = START.replace(ADD, "")


@pytest.mark.parametrize(("change", "verdict"), [(RENAME, "match"), (RENAME + BREAK, "wrong")])
def test_a_renamed_model_is_still_held_to_torch(change, verdict):
    report = report_on(LOADED + change + RUN)
    assert [row.verdict for row in report.rows] == ["match", verdict]
    assert report.rows[1].stage == (None if verdict == "match" else "edit")


def test_a_model_of_the_scripts_own_is_no_edit_though_it_has_an_exports_names():
    own = """model = onnx.parser.parse_model(f'''<ir_version: 8, opset_import: ["" : 18]>
g (float[3] x, int64[3] i) => (float[3] out) {{ out = ScatterElements(x, i, x) }}''')
"""
    report_on(EXPORTED.replace("dynamo=", "output_names=['out'], dynamo=") + own + RUN).assert_passes()


def test_a_step_that_is_added_after_the_outputs_is_no_fault():
    added = """model.graph.node.append(onnx.helper.make_node("Neg", [model.graph.output[0].name], ["negated"]))
model.graph.output[0].name = "negated"
"""
    report = report_on(LOADED + added + RUN)
    report.assert_passes()
    assert any("not against torch" in note for note in report.notes)


def test_an_edit_is_held_to_the_export_that_it_came_from():
    second = "class Other(nn.Module):\n    forward = lambda self, x, i: x.scatter_add(0, i, x) * 2\n"
    second += 'torch.onnx.export(Other(), (x, i), "n.onnx", input_names=["x", "i"], dynamo=False)\n'
    report_on(
        EXPORTED + second + 'model = onnx.load("m.onnx")\n' + RENAME.replace(")", ", rename_nodes=False)") + RUN
    ).assert_passes()


def test_every_saved_model_is_judged():
    text = LOADED + BREAK + 'onnx.save(model, "a.onnx")\nmodel = onnx.load("m.onnx")\n' + RENAME
    assert [row.verdict for row in report_on(text).rows] == ["match", "wrong", "match"]


def test_a_conversion_that_leaves_nodes_unsorted_and_a_fusion_into_contrib_operators_pass():
    layered = EXPORTED.replace("return x.scatter_add(0, i, x)", "return layer(x.scatter(0, i, x)[None]).relu()")
    layered = "layer = nn.Linear(3, 3).requires_grad_(False)\n" + layered
    halved = """from onnxruntime.transformers.float16 import convert_float_to_float16
model = convert_float_to_float16(onnx.load("m.onnx"), keep_io_types=True)
"""
    fused = """options = ort.SessionOptions()
options.optimized_model_filepath = "fused.onnx"
ort.InferenceSession("m.onnx", options)
model = onnx.load("fused.onnx")
assert "FusedGemm" in str(model)
"""
    for change in (halved, fused):
        report = report_on(layered + change + RUN)
        report.assert_passes()
        assert "as changed" in report.rows[-1].step


SHARED_STATE = {
    "a global": "cache = torch.zeros(3)\ndef step(x):\n    cache.index_add_(0, i, x)\n    return cache * 2\n",
    "a closure": """def make():
    cache = [torch.zeros(3)]
    return lambda x: cache[0].index_add_(0, i, x) * 2
step = make()
""",
    "an object, through a helper": """class State:
    def __init__(self):
        self.cache, self.count = torch.zeros(3), 0
state, layer = State(), nn.Linear(3, 3).requires_grad_(False)
def helper(x):
    state.count += 1
    return state.cache.index_add_(0, i, x) * state.count
def step(x):
    return layer(helper(x))
""",
}


@pytest.mark.parametrize("name", SHARED_STATE)
def test_a_compiled_call_is_compared_on_the_state_that_it_had(name):
    calls = 'compiled = torch.compile(step, backend="aot_eager")\nfor n in range(3):\n    compiled(x + n)\n'
    report_on(BARE + SHARED_STATE[name] + calls).assert_passes()


def test_a_compiler_that_drops_a_write_to_a_global_is_wrong():
    backend = "lambda graph, example: lambda *given: graph(*[each.clone() for each in given])"
    (row,) = report_on(BARE + SHARED_STATE["a global"] + f"torch.compile(step, backend={backend})(x)").rows
    assert row.verdict == "wrong" and "the variable cache" in row.detail


def test_gradients_are_those_of_the_scripts_own_backend():
    backend = "lambda graph, example: lambda *given: [each * 2 - each.detach() for each in graph(*given)]"
    text = START + f"torch.compile(Add(), backend={backend})(x.requires_grad_(), i).sum().backward()"
    (row,) = report_on(text).rows
    assert row.verdict == "wrong" and "the gradient of x" in row.detail


OWN_GRADIENT = """class Put(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.index_add(0, i, x))
    @staticmethod
    def backward(context, gradient):
        return gradient
Put.apply(x.requires_grad_()).sum().backward()"""
OPENED = MODEL + "runner = ort.InferenceSession(model.SerializeToString())\n"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (OPENED + 'runner.set_providers(["CoreMLExecutionProvider"])\nrunner.run(None, feeds)', "coreml"),
        (OPENED + "if not feeds:\n    runner.run(None, feeds)", "(runner.run(None, feeds)) never ran"),
        (EXPORTED + "import os\nos.system('true')", "line 8 runs in another process"),
        (BARE + OWN_GRADIENT, "the gradient of Put is the script's own"),
    ],
)
def test_work_out_of_sight_is_untested(text, reason):
    report = report_on(text)
    assert report.conclusion == "untested" and reason.lower() in " ".join(report.untested).lower(), report


@pytest.mark.parametrize(
    ("before", "call", "starts_one"),
    [
        ("from multiprocessing import Pool", "Pool(2)", True),
        ("from multiprocessing import Pool as Workers", "Workers(2)", True),
        ("from subprocess import run", "run(['python', 'export.py'])", True),
        ("import subprocess as shell", "shell.check_call(['python', 'export.py'])", True),
        ("context = multiprocessing.get_context('spawn')", "context.Process(target=export)", True),
        ("class Exporting(multiprocessing.Process): pass", "Exporting().start()", True),
        ("from torch.multiprocessing import spawn", "spawn(export)\nclass Game:\n    def spawn(self): pass", True),
        ("class Pool(torch.nn.Module): pass", "Pool().eval()", False),
        ("def spawn(count): pass", "spawn(3)", False),
        ("pass", "self.Pool(x)", False),
        ("from psutil import Process", "Process().memory_info()", False),
    ],
)
def test_another_process_is_told_by_what_is_called_and_not_by_its_name(before, call, starts_one):
    assert [line for line, _ in unwatched_work(f"{before}\n{call}")] == ([2] if starts_one else [])


@pytest.mark.parametrize(
    "text",
    [
        EXPORTED + "errors = {}\nif x.sum() > 9:\n    errors[0] = 1",
        OPENED + "runner.run(None, {name: array.tolist() for name, array in feeds.items()})",
        START + "Add()(x, i)\ndef test_it():\n    torch.onnx.export(Add(), (x, i), 'm.onnx', dynamo=False)",
    ],
    ids=["a store into a dict", "lists as feeds", "a test beside other code"],
)
def test_more_sound_scripts_pass(text):
    report_on(text).assert_passes()


def test_a_failure_of_torch_export_counts_though_the_script_catches_it():
    text = START.replace("return x.s", "return x if i.max() > 5 else x.s") + "Add()(x, i)\n"
    report = report_on(text + "try:\n    torch.export.export(Add(), (x, i))\nexcept Exception:\n    pass")
    assert report.summary.startswith("Fails: line 4 raised GuardOnDataDependentSymNode")


def test_a_frozen_value_names_its_line_and_a_function_is_named_as_the_mistake():
    frozen = EXPORTED.replace("x.scatter_add(0, i, x)", "torch.zeros(int(i.max()) + 1).scatter_add(0, i, x)")
    assert "into a Python value at line 4 (return torch.zeros(int(" in report_on(frozen, diagnose=False).rows[0].detail
    function = BARE + "torch.onnx.export(lambda x, i: x.scatter_add(0, i, x), (x, i), 'm.onnx', dynamo=False)"
    assert "was given a function" in report_on(function, diagnose=False).rows[0].detail


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        (
            "out.index_add_(0, dst, h.view(-1, h.size(1)))",
            r"dst = torch.zeros\(\.\.\., dtype=torch.long.*\n.*h = torch.randn\(\.\.\.",
        ),
        (
            "class A(nn.Module):\n    pass\ndef forward(self, x):\n    x[0] = 1\nA()(torch.ones(1))",
            "line 3 is no method",
        ),
    ],
)
def test_hints(text, hint):
    with pytest.raises(sl.ScatterError, match=hint):
        sl.from_code(text)


def after_a_scatter(opset, outputs, nodes):
    model = onnx.parser.parse_model(f"""<ir_version: 7, opset_import: ["" : {opset}]>
    g (float[2, 2, 4] x, int64[2, 2, 1] i, float[2, 2, 1] u) => ({outputs}) {{
        y = ScatterElements <axis = 2> (x, i, u)
        {nodes} }}""")
    return sl.load(model, feeds={"x": np.random.default_rng(0).random((2, 2, 4), "float32")})


@pytest.mark.parametrize(
    "nodes",
    [
        "out = Softmax (y)",
        "out = LogSoftmax <axis = -2> (y)",
        "out = Hardmax <axis = 0> (y)",
        "s = Constant <value = float[2] {1, 2}> ()  out = BatchNormalization <momentum = 0.9> (y, s, s, s, s)",
        """n = Constant <value = int64 {2}> ()  out = Loop (n, "", y) <
            body = b (int64 k, bool go, float[2, 2, 4] v) => (bool on, float[2, 2, 4] w) {
                on = Identity (go)  w = Add (v, v) }>""",
    ],
)
def test_the_baseline_follows_the_specification_where_the_evaluator_does_not(nodes):
    (row,) = sl.compare(after_a_scatter(11, "float[2, 2, 4] out", nodes), providers="cpu").rows
    assert (row.verdict, row.detail) == ("match", "")


@pytest.mark.upstream
def test_nobody_is_blamed_for_a_node_on_which_only_the_evaluator_disagrees():
    pooled = "out, at = MaxPool <kernel_shape = [2]> (y)"
    program = after_a_scatter(18, "float[2, 2, 3] out, int64[2, 2, 3] at", pooled)
    report = sl.compare(program, providers="cpu")
    assert (report.conclusion, report.rows[0].verdict, report.rows[0].stage) == ("untested", "unjudged", None)
    assert "(MaxPool), which is no scatter" in report.untested[0]
