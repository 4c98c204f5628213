import numpy as np
import onnx
import pytest
import torch
from oracles import TORCH_OPERATIONS

import scatterlab as sl
from scatterlab.calls.eager import CallModule, to_tensor
from scatterlab.calls.operation import OPERATIONS
from scatterlab.calls.sampling import random_call
from scatterlab.verdicts.judge import judge

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_names_constants_and_dynamic_shapes(exporter):
    call = sl.index_put(np.zeros((2, 3, 4), "float32"), ([0, 1], [1, 2]), np.ones((2, 4), "float32"))
    other = sl.index_put(np.ones((3, 4, 5), "float32"), ([1, 0, 2], [3, 3, 0]), np.zeros((3, 5), "float32"))
    exported = sl.export(call, exporter=exporter, dynamic=True)
    assert exported.model.producer_name == "pytorch"
    assert list(exported.feeds) == ["data", "indices_0", "indices_1", "values"]
    np.testing.assert_array_equal(sl.run(exported, feeds=exported.feeds_for(other)).outputs[0], other.result())
    assert list(sl.export(call, exporter=exporter, constants=["indices"]).feeds) == ["data", "values"]


def test_an_input_that_torchscript_drops_is_not_fed():
    call = sl.setitem([0.0, 0.0], np.s_[:], [1, 2])
    exported = sl.export(call, exporter="torchscript", constants=["value"])
    assert set(exported.feeds) == {entry.name for entry in exported.model.graph.input}
    assert sl.run(exported).outputs[0].tolist() == [1, 2]


@pytest.mark.upstream(update="this test and docs/exporters.md")
def test_another_opset_than_the_one_asked_for_is_shown_as_it_is():
    call = sl.scatter_add([0.0], 0, [0], [1])
    assert sl.export(call, exporter="dynamo", opset=13).opset == 18
    (row,) = sl.compare(call, exporters="dynamo", opsets=13, providers="cpu").rows
    assert (row.verdict, row.opset) == ("unsupported", 13)


def through_table(model, args, opset=18, **options):
    table = sl.translation_table(opset)
    program = torch.onnx.export(
        model.eval(), args, opset_version=opset, custom_translation_table=table, verbose=False, **options
    )
    onnx.checker.check_model(program.model_proto, full_check=True)
    return program.model_proto


def run_on(model, arrays):
    return sl.run(model, feeds=dict(zip((entry.name for entry in model.graph.input), arrays))).outputs


@pytest.mark.parametrize("operation", TORCH_OPERATIONS)
@pytest.mark.sampled(2)
def test_the_translation_table_lowers_every_operation(operation):
    example = getattr(sl, operation)(**OPERATIONS[operation].example)
    for number, call in enumerate([example, random_call(1, operation), random_call(2, operation)]):
        args = tuple(map(to_tensor, call.arrays.values()))
        shapes = (
            (tuple(dict.fromkeys(range(arg.ndim), torch.export.Dim.AUTO) for arg in args),) if number == 2 else None
        )
        model = through_table(CallModule(call), args, opset=23 if number else 18, dynamic_shapes=shapes)
        assert judge(call, run_on(model, call.arrays.values())[0]).is_right, call.to_code()


def test_both_routes_share_one_implementation():
    call = sl.scatter_reduce([1.0, 2.0], 0, [0, 0], [3, 4], "amax")
    model = through_table(CallModule(call), tuple(map(to_tensor, call.arrays.values())), optimize=False)
    ours = [(node.op_type, node.doc_string) for node in sl.export(call).model.graph.node]
    assert [(node.op_type, node.doc_string) for node in model.graph.node if node.op_type != "Constant"] == ours


def test_the_table_is_refused_below_opset_18():
    with pytest.raises(sl.ScatterError, match="lowest opset that works is 18"):
        sl.translation_table(17)


class CachedAttention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.project, self.mix = torch.nn.Embedding(20, 8), torch.nn.Linear(8, 24), torch.nn.Linear(8, 8)

    def forward(self, tokens, positions, keys, values):
        hidden = self.embed(tokens)
        query, key, value = self.project(hidden).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        keys, values = keys.index_copy(2, positions, key), values.clone()
        values[:, :, positions] = value
        scores = (query @ keys.mT).masked_fill(torch.arange(16) > positions[:, None], float("-inf"))
        return hidden + self.mix((scores.softmax(-1) @ values).transpose(1, 2).flatten(2)), keys, values

    @staticmethod
    def inputs(batch, length):
        caches = torch.randn(2, batch, 2, 16, 4)
        return torch.randint(20, (batch, length)), torch.arange(length) + 3, caches[0].clone(), caches[1].clone()

    free = ((0, 1), (0,), (0,), (0,))


class MessagePassing(torch.nn.Module):
    def forward(self, nodes, edges):
        messages, zeros = nodes[edges[0]], torch.zeros_like(nodes)
        mean = zeros.scatter_reduce(0, edges[1][:, None].expand_as(messages), messages, "mean", include_self=False)
        return mean, zeros.index_reduce(0, edges[1], messages, "amax", include_self=False)

    @staticmethod
    def inputs(nodes, edges):
        return torch.randn(nodes, 4), torch.randint(nodes, (2, edges))

    free = ((0,), (1,))


class ExpertDispatch(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.experts = torch.nn.Linear(4, 3), torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(3))

    def forward(self, batch):
        tokens = batch.flatten(0, 1)
        weights, choices = self.gate(tokens).softmax(-1).topk(2)
        gates, out = torch.zeros(tokens.shape[0], 3).scatter(1, choices, weights), torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            rows = torch.where(choices == number)[0]
            out.index_add_(0, rows, expert(tokens[rows]) * gates[rows, number, None])
        return (out,)

    @staticmethod
    def inputs(batch, length):
        return (torch.randn(batch, length, 4),)

    free = ((0, 1),)


class SymbolicNumbers(torch.nn.Module):
    def forward(self, data, other):
        out, length = torch.zeros(12, 12), other.shape[0]
        out[1 : length + 1, : data.shape[0]] = data.shape[0]
        out[length] = 5.0
        return out.scatter(1, torch.zeros(1, 1, dtype=torch.long), length), out.masked_fill(out > 4, length)

    @staticmethod
    def inputs(first, second):
        return torch.randn(first), torch.randn(second)

    free = ((0,), (0,))


@pytest.mark.parametrize("layer", [CachedAttention, MessagePassing, ExpertDispatch, SymbolicNumbers])
@pytest.mark.sampled(1)
def test_real_layers_with_dynamic_shapes(layer):
    torch.manual_seed(0)
    module = layer()
    shapes = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in layer.free]
    model = through_table(module, layer.inputs(3, 5), dynamic_shapes=shapes)
    for sizes in ((3, 5), (2, 9), (1, 1), (7, 2)):
        args = layer.inputs(*sizes)
        for found, expected in zip(run_on(model, args), module(*args), strict=True):
            np.testing.assert_allclose(found, expected.detach(), rtol=1e-4, atol=1e-5)
