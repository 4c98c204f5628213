import importlib.util
import io
import json
import subprocess
import sys
import textwrap
import time
import warnings
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.parser
import pytest
import torch

import scatterlab as sl
from scatterlab.programs.reports.known_messages import catalogue, recognise

MESSAGES = {message.name: message for message in catalogue()}
WITH_CALL = [name for name, message in MESSAGES.items() if message.call is not None]


def names_in(text):
    return [message.name for message in recognise(text)]


def detail_of(call, **route):
    (row,) = sl.compare(call, **route, diagnose=False).rows
    if row.verdict == "unavailable":
        pytest.skip(row.detail)
    return row.detail


@pytest.mark.parametrize("name", WITH_CALL)
@pytest.mark.sampled(5)
def test_each_call_gives_its_message(name):
    assert names_in(detail_of(MESSAGES[name].call, **MESSAGES[name].route)) == [name]


EAGER = {"providers": ["torch-cpu"]}
TORCHSCRIPT = {"exporters": ["torchscript"], "providers": ["cpu"]}
RUNTIME = {"providers": ["cpu"]}
OPENVINO = {"providers": ["openvino"]}
ZEROS, HALF = [0.0, 0.0], np.float16([1])
OTHER_CALLS = [
    ("source_dtype", sl.index_put(ZEROS, ([0],), HALF, check=False), EAGER),
    ("source_dtype", sl.index_add(ZEROS, 0, [0], HALF, check=False), EAGER),
    ("source_dtype", sl.index_copy(ZEROS, 0, [0], HALF, check=False), EAGER),
    ("source_dtype", sl.masked_scatter(ZEROS, [True, False], HALF, check=False), EAGER),
    ("index_rank", sl.scatter(ZEROS, 0, [0], [[1.0]], check=False), EAGER),
    ("index_count", sl.index_copy(ZEROS, 0, [0, 1], [1.0], check=False), EAGER),
    ("index_count", sl.index_reduce(ZEROS, 0, [0, 1], [1.0], "amax", check=False), EAGER),
    ("torchscript_operator", sl.index_put(ZEROS, ([0],), [1.0]), TORCHSCRIPT | {"opsets": [9]}),
    ("torchscript_operator", sl.put(ZEROS, [0], [1.0]), TORCHSCRIPT),
    ("torchscript_scatter_reduce", sl.scatter_reduce(ZEROS, 0, [0], [1.0], "sum", include_self=False), TORCHSCRIPT),
    ("runtime_updates_differ", sl.scatter_elements(ZEROS, [0], [[1.0]], check=False), RUNTIME),
    ("runtime_reduction_dtype", sl.scatter_elements(HALF, [0], HALF, reduction="add"), RUNTIME),
    ("openvino_updates_shape", sl.scatter_nd(ZEROS, [[0]], [[1.0]], check=False), OPENVINO),
    ("openvino_updates_shape", sl.scatter_nd(ZEROS, [[0]], [1.0, 2.0], check=False), OPENVINO),
    ("openvino_updates_shape", sl.scatter_nd([ZEROS], [[0]], [[1.0]], check=False), OPENVINO),
    ("openvino_out_of_bounds", sl.scatter_nd(ZEROS, [[5]], [1.0], check=False), OPENVINO),
]


@pytest.mark.parametrize(("name", "call", "route"), OTHER_CALLS, ids=[case[0] for case in OTHER_CALLS])
def test_other_calls_give_an_entrys_other_wordings(name, call, route):
    assert names_in(detail_of(call, **route)) == [name]


def backward_with_larger_source():
    torch.zeros(3).scatter_add(0, torch.tensor([0]), torch.ones(2, requires_grad=True)).sum().backward()


def put_deterministically():
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        torch.zeros(3).put_(torch.tensor([0]), torch.ones(1))
    finally:
        torch.use_deterministic_algorithms(before)


class WritesIfAny(torch.nn.Module):
    def forward(self, values, index):
        return values.index_fill(0, index, 1.0) if (index > 0).any() else values


class SumsEachGroup(torch.nn.Module):
    def forward(self, values, index):
        return torch.stack([values[index == group].sum() for group in range(int(index.max()) + 1)])


class AddsRows(torch.nn.Module):
    def forward(self, values, index):
        return values.index_add(0, index, values)


def export(module, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "Warning: ONNX export")
        torch.onnx.export(module.eval(), (torch.ones(2), torch.tensor([0, 1])), io.BytesIO(), verbose=False, **options)


def model_with(node, opset, index_dtype="int64"):
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": {opset}]>
        scatter (float[3, 1] data, {index_dtype}[1, 1] indices, float[1, 1] updates) => (float[3, 1] out) {{
            out = {node} (data, indices, updates)
        }}""")


def check(*arguments):
    onnx.checker.check_model(model_with(*arguments), full_check=True)


def reduce_at_opset_13_on_openvino():
    if not importlib.util.find_spec("openvino"):
        pytest.skip("needs OpenVINO")
    feeds = {"data": np.zeros((3, 1), "float32"), "indices": np.int64([[0]]), "updates": np.float32([[1]])}
    sl.run(model_with('ScatterND <reduction = "add">', 13), provider="openvino", feeds=feeds)


FAILING_CODE = [
    ("backward_with_larger_source", backward_with_larger_source),
    ("not_deterministic", put_deterministically),
    ("data_dependent_size", lambda: export(WritesIfAny())),
    ("data_dependent_size", lambda: export(SumsEachGroup())),
    ("torchscript_index_add", lambda: export(AddsRows(), dynamo=False)),
    ("onnx_reduction_too_early", lambda: check('ScatterElements <reduction = "add">', 13)),
    ("onnx_operator_too_early", lambda: check("ScatterND", 9)),
    ("onnx_scatter_deprecated", lambda: check("Scatter", 11)),
    ("onnx_int32_indices", lambda: check("ScatterND", 18, "int32")),
    ("openvino_no_reductions", reduce_at_opset_13_on_openvino),
]


@pytest.mark.parametrize(("name", "code"), FAILING_CODE, ids=[case[0] for case in FAILING_CODE])
def test_code_gives_the_messages_that_no_call_can(name, code):
    with pytest.raises(Exception) as raised:
        code()
    assert names_in(str(raised.value)) == [name]


# These need a GPU, another device or an old release. Each follows the wording in its entry's source.
THREAD = "block: [0,0,0], thread: [32,0,0] Assertion"
NOT_DETERMINISTIC = "does not have a deterministic implementation, but you set 'torch.use_deterministic_algorithms"
SAMPLES = {
    "index_out_of_bounds": ["RuntimeError: Invalid index in scatter at TH/generic/THTensorEvenMoreMath.cpp:551"],
    "index_dtype": ["RuntimeError: scatter(): Expected dtype int64 for index"],
    "index_too_large": [
        "Expected index [2] to be smaller than self [3] apart from dimension 0 and to be smaller size than src [1]"
    ],
    "source_too_short_for_mask": [f"masked_scatter_size_check: {THREAD} `totalElements <= srcSize` failed."],
    "not_deterministic": [
        f"{kernel} {NOT_DETERMINISTIC}(True)'."
        for kernel in ["scatter_add_cuda_kernel", "scatter_reduce_cuda_prod_", "index_add_cuda_", "index_reduce_cuda"]
    ],
    "cuda_scatter_assertion": [
        f'{THREAD} `idx_dim >= 0 && idx_dim < index_size && "index out of bounds"` failed.',
        f'{THREAD} `idx_dim >= 0 && idx_dim < index_size && "scatter gather kernel index out of bounds"` failed.',
    ],
    "cuda_indexing_assertion": [
        f'{THREAD} `index >= -sizes[i] && index < sizes[i] && "index out of bounds"` failed.',
        f'{THREAD} `-sizes[i] <= index && index < sizes[i] && "index out of bounds"` failed.',
        f"{THREAD} `dstIndex < dstAddDimSize` failed.",
    ],
    "torchscript_operator": ["Exporting the operator ::scatter_reduce to ONNX opset version 16 is not supported."],
    "runtime_cuda_duplicates": [
        "ScatterND with reduction=='none' only guarantees to be correct if indices are not duplicated."
    ],
    "runtime_cuda_reduction_dtype": [
        "Status Message: element_type 6 not implemented for ScatterND operator.",
        "Status Message: Type 7 not supported for ScatterND operator.",
    ],
    "runtime_cuda_fallback": ["CUDA kernel not found in registries for Op type: ScatterND node name: /ScatterND"],
    "tensorrt_scatter_plugin": [
        "No importer registered for op: ScatterND. Attempting to import as plugin.",
        "INVALID_ARGUMENT: getPluginCreator could not find plugin ScatterND version 1",
        "ERROR: 3: getPluginCreator could not find plugin: ScatterND version: 1",
    ],
    "tensorrt_reduction": ['Assertion failed: !attrs.count("reduction"): Attribute reduction is not supported.'],
    "tensorrt_more_indices_than_data": [
        'indicesDims.d[i] <= dataDims.d[i] && "Indices dimensions must be less than data dimensions!"',
        "Updates dimensions must be less than data dimensions! updates dimension = 9, data dimension = 5 on index 0.",
    ],
    "tensorrt_reduction_plugin": ["plugin != nullptr: ScatterReduction plugin was not found in the plugin registry!"],
    "openvino_myriad": ['Failed to compile layer "/ScatterND": unsupported layer type "ScatterNDUpdate"'],
}
SAMPLE_LINES = [(name, line) for name, lines in SAMPLES.items() for line in lines]


def test_every_entry_is_produced_or_has_a_sample():
    assert {*WITH_CALL, *dict(FAILING_CODE), *SAMPLES} == set(MESSAGES)
    assert [name for name, message in MESSAGES.items() if message.route] == WITH_CALL


FORMS = {
    "plain": lambda line: line,
    "wrapped": lambda line: textwrap.fill(line, 30, subsequent_indent="    "),
    "cut inside words": lambda line: "\r\n".join(line[start : start + 7] for start in range(0, len(line), 7)),
    "quoted": lambda line: textwrap.indent(textwrap.fill(line, 30), "> > "),
    "boxed": lambda line: "\n".join(f"│ {part:30} │" for part in textwrap.wrap(line, 30)),
    "coloured": lambda line: line.replace(" ", "\x1b[m \x1b[1;31m"),
    "coloured, without the escape character": lambda line: line.replace(" ", "[0m \ufffd[96m"),
    "smart quotes": lambda line: line.replace("'", "’").replace('"', "“"),
    "non-breaking spaces": lambda line: line.replace(" ", "\u00a0"),
    "rendered as Markdown": lambda line: line.replace("`", ""),
    "inside JSON": json.dumps,
}


@pytest.mark.parametrize("form", FORMS)
def test_samples_are_recognised_however_they_were_pasted(form):
    for name, line in SAMPLE_LINES:
        assert names_in(FORMS[form](line)) == [name], line


def test_messages_come_once_each_in_the_order_of_the_log():
    names = ["tensorrt_reduction", "index_dtype", "openvino_myriad", "index_dtype", "tensorrt_reduction"]
    assert names_in("\n".join(SAMPLES[name][0] for name in names)) == names[:3]


GATHER = "running Gather node. Name:'/Gather' Status Message: indices element out of data bounds, idx=5"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "out = data.scatter_add(0, index, source)  # exports as ScatterElements",
        "ValueError: x and y must be the same size, in plt.scatter(x, y)",
        "IndexError: index 5 is out of bounds for axis 0 with size 3",
        "IndexError: index out of range in self",
        "RuntimeError: CUDA error: device-side assert triggered",
        f"{THREAD} `srcIndex < srcSelectDimSize` failed.",
        "gather(): Expected dtype int64 for index",
        "Index tensor must have the same number of dimensions as input tensor",
        "Size does not match at dimension 0 expected index [5, 1] to be smaller than self [3, 2]",
        "Function MulBackward0 returned an invalid gradient at index 1",
        f"cumsum_cuda_kernel {NOT_DETERMINISTIC}",
        "Exporting the operator 'aten::fft_rfft' to ONNX opset version 17 is not supported",
        "No ONNX function found for <OpOverload(op='aten.histc', overload='default')>",
        "Unrecognized attribute: axes for operator ReduceMean",
        "Type 'tensor(int32)' of input parameter (x) of operator (Conv) in node (after_ScatterND) is invalid.",
        "getPluginCreator could not find plugin PillarScatterPlugin version 1",
        "CUDA kernel not found in registries for Op type: Pow node name: after_ScatterND",
        GATHER,
        f"running ScatterElements node. Name:'/ScatterElements' Status Message: Out of memory\n{GATHER}",
    ],
)
def test_other_messages_are_not_recognised(text):
    assert recognise(text) == []


def test_a_long_log_of_near_misses_takes_linear_time():
    starts = ["Expected index [", "running ScatterElements node. Name:", "op_type:ScatterND", "scatter", "[1;", "> "]
    seconds = []
    for size in (1_000_000, 10_000_000):
        log = "".join(start * (size // len(starts) // len(start)) for start in starts)
        began = time.process_time()
        assert names_in(log + SAMPLES["openvino_myriad"][0]) == ["openvino_myriad"]
        seconds.append(time.process_time() - began)
    # Ten times the text would take a hundred times as long if matching were quadratic.
    assert seconds[1] < 30 * seconds[0]


@pytest.mark.parametrize("name", MESSAGES)
def test_a_description_has_the_cause_the_fix_and_lines_that_rebuild_the_call(name, monkeypatch):
    message, comparisons = MESSAGES[name], []

    def compare(call, **route):
        comparisons.append((call, route))
        return SimpleNamespace(rows=[SimpleNamespace(detail="")])

    monkeypatch.setattr(sl, "compare", compare)
    prose, _, code = message.describe().partition("To see the message yourself:\n")
    assert message.cause in prose and message.fix in prose
    exec(textwrap.dedent(code), {})
    assert comparisons == ([] if message.call is None else [(message.call, message.route)])


def test_recognising_loads_neither_torch_nor_onnx():
    code = "import sys; from scatterlab.programs.reports.known_messages import catalogue, recognise; "
    code += "assert catalogue.cache_info().currsize == 0; recognise('Invalid index in scatter')[0].describe(); "
    code += "assert not {'torch', 'onnx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
