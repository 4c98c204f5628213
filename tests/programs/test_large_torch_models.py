"""Our copy of a large torch model lies in a file. It must act as a copy in memory would."""

import gc
import sys

import numpy as np
import psutil
import pytest
import torch

import scatterlab as sl
from scatterlab.graphs.weights import LEAST_STORED_ELEMENTS
from scatterlab.programs.scripts.scopes import read_in_functions
from scatterlab.programs.torch_models.parameter_files import stored_copies, unload_parameters
from scatterlab.workers import pool

COLUMNS = 1024
ROWS = LEAST_STORED_ELEMENTS // COLUMNS
ARGUMENTS = (torch.tensor([5, 9]), torch.tensor([3, 1]))
MODEL = f"""
import torch
class Embedded(torch.nn.Module):
    def __init__(self, rows={ROWS}):
        super().__init__()
        self.table = torch.nn.Embedding.from_pretrained(torch.full((rows, {COLUMNS}), 2.0))
    def forward(self, rows, index):
        return torch.zeros(4, {COLUMNS}).index_copy(0, index, self.table(rows))
arguments = (torch.tensor([5, 9]), torch.tensor([3, 1]))
"""


class Embedded(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(ROWS, COLUMNS)

    def forward(self, rows, index):
        return torch.zeros(4, COLUMNS).index_copy(0, index, self.table(rows))


def test_a_stored_parameter_is_what_torch_would_copy(tmp_path):
    tensors = [
        torch.randn(ROWS, COLUMNS),
        torch.randn(3).to(torch.bfloat16),
        torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        torch.randn(6, 3, 1, 1).to(memory_format=torch.channels_last),
        torch.randn(4, 7, dtype=torch.float64).T,
        torch.randn(8, 6)[1::2, ::3].T,
        torch.randn(3).expand(2, 3),
        torch.randn(5, 4)[:1, 2],
        torch.tensor(2.5, dtype=torch.float16),
    ]
    parameters = [torch.nn.Parameter(tensor, requires_grad=number % 2 == 0) for number, tensor in enumerate(tensors)]
    copies = stored_copies(parameters, tmp_path)
    unload_parameters()
    for parameter in parameters:
        found, expected = copies[id(parameter)], parameter.detach().clone()
        torch.testing.assert_close(found.detach(), expected, rtol=0, atol=0, check_stride=True)
        assert type(found) is torch.nn.Parameter and found.requires_grad == parameter.requires_grad
    del copies, found
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.sampled(1)
def test_each_export_is_judged_against_the_weights_that_it_had(dynamo):
    export = f"program = torch.onnx.export(model, arguments, 'm.onnx', dynamo={dynamo})\n"
    script = MODEL + "model = Embedded().eval()\n" + f"{export}model.table.weight.data += 1\n" * 2
    program = sl.from_code(script)
    assert [np.unique(call.arrays["source"]).tolist() for call in program.calls] == [[2], [3]]
    report = sl.compare(program)
    assert report.conclusion == "passes" and [row.verdict for row in report.rows] == ["match"] * 2


@pytest.mark.parametrize("reaching", ["inner", "globals()['inner']"])
def test_a_model_that_a_function_reaches_by_name_is_kept(reaching):
    script = f"""{MODEL}
inner = Embedded().eval()
class Outer(torch.nn.Module):
    def forward(self, rows, index):
        return self.own(rows, index) + {reaching}.table.weight[0]
outer = Outer().eval()
outer.own = inner
torch.onnx.export(outer, arguments, "m.onnx", dynamo=False)
"""
    if reaching == "inner":
        script += "inner.table.weight.data += 1\n"
    assert sl.compare(sl.from_code(script)).conclusion == "passes"


def test_only_names_from_outside_count_as_read_by_a_function():
    code = """
def make(model, scale=default):
    own = model
    class Inner:
        def forward(self, x):
            return own(x) * factor + (lambda: offset)()
    return Inner()
model = make(unread)
nonlocal broken
"""
    assert read_in_functions(code) == {"default", "own", "factor", "offset"}


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems keep a mapped file's pages until they need them.")
@pytest.mark.wide
def test_a_script_s_worker_does_not_keep_the_weights_while_it_is_idle():
    def largest_process(rows):
        for worker in pool.workers():
            pool.stop_idle_workers(worker.role)
        export = f"model = Embedded({rows}).eval()\nprogram = torch.onnx.export(model, arguments, dynamo=True)"
        report = sl.compare(sl.from_code(MODEL + export))
        assert report.conclusion == "passes"
        return max(each.memory_info().rss for each in psutil.Process().children(recursive=True))

    rows = 12 * ROWS
    assert largest_process(rows) - largest_process(16) < rows * COLUMNS * 4 / 2


def test_a_live_model_reaches_its_worker_by_path_and_as_it_was_captured(monkeypatch):
    model, sent, real_call = Embedded(), [], pool.call

    def noting_call(role, function, arguments, *more):
        sent.extend([len(arguments["packed"]["content"])] if arguments.get("packed") else [])
        return real_call(role, function, arguments, *more)

    monkeypatch.setattr(pool, "call", noting_call)
    expected = model(*ARGUMENTS).detach().numpy()
    program = sl.capture(model, ARGUMENTS)
    model.table.weight.data.zero_()
    exported = sl.export(program, exporter="dynamo")
    np.testing.assert_array_equal(sl.run(exported).outputs[0], expected)
    assert len(sent) == 1 and sent[0] < 2**17 and not program.notes
    folder = exported.store.folder
    del program, exported
    gc.collect()
    assert not folder.exists()


def test_dropping_a_captured_program_frees_its_copy_without_the_garbage_collector():
    model = Embedded()
    # The first capture imports parts of torch, and those imports keep its frames in cycles.
    sl.capture(model, ARGUMENTS)
    gc.disable()
    try:
        program = sl.capture(model, ARGUMENTS)
        (file,) = program._store.folder.iterdir()
        del program
        assert not file.exists()
    finally:
        gc.enable()


def test_a_live_model_that_writes_to_its_parameter_starts_from_the_same_values_each_time():
    class Counting(Embedded):
        def forward(self, rows, index):
            self.table.weight.data[5] += 1
            return super().forward(rows, index)

    model = Counting()
    before = model.table.weight.detach().clone()
    program = sl.capture(model, ARGUMENTS)
    runs = [program.eager, program.run_eagerly(program.eager.feeds), program.run_eagerly(program.eager.feeds)]
    for run in runs:
        np.testing.assert_array_equal(run.outputs[0][3], before[5] + 1)
    assert torch.equal(model.table.weight, before)
