"""Plant faults in real architectures, and count what the comparison of models concludes.

It needs `pip install "transformers<5"`, and downloads distilbert/distilgpt2 from huggingface.co.
Each model is exported once. A fault changes one node's result in that graph, and the graph is then checked against the
torch module. A fault counts only if plain ONNX Runtime shows it in the output.
"""

import argparse
import collections
import copy
import warnings

import numpy as np
import onnx
import torch
from architectures import RotaryAttention, detection_head
from measure import print_machine
from programs import Prefill

import scatterlab as sl

OPERATORS = ("MatMul", "Gemm", "Conv", "Softmax", "Sigmoid", "LayerNormalization", "ScatterND", "ScatterElements")


def with_fault(model: onnx.ModelProto, values: dict, generator: np.random.Generator) -> onnx.ModelProto:
    """One node's result is negated, grows by a tenth, or has its largest cell doubled."""
    model = copy.deepcopy(model)
    places = [place for place, node in enumerate(model.graph.node) if node.op_type in OPERATORS]
    place = generator.choice([each for each in places if values[model.graph.node[each].output[0]].dtype.kind == "f"])
    node = model.graph.node[place]
    name, array = node.output[0], values[node.output[0]]
    one_cell = np.where(np.arange(array.size) == np.abs(array).argmax(), 2, 1).reshape(array.shape)
    factor = np.asarray([-1, 1.1, one_cell][generator.integers(3)], array.dtype)
    model.graph.initializer.append(onnx.numpy_helper.from_array(factor, "fault"))
    node.output[0] = "before the fault"
    model.graph.node.insert(place + 1, onnx.helper.make_node("Mul", [node.output[0], "fault"], [name]))
    return model


def conclusions(module: torch.nn.Module, inputs: list[torch.Tensor], count: int) -> tuple[str, dict[str, int]]:
    program = sl.capture(module.eval(), tuple(inputs))
    sound = sl.compare(program, exporters="dynamo", providers="cpu", diagnose=False)
    exported, found = sound.rows[0].exported, collections.Counter()
    run, generator = sl.run(exported, intermediates=True), np.random.default_rng(0)
    for _ in range(count):
        faulty = with_fault(exported.model, run.values, generator)
        output, expected = (each.outputs[0].astype(float) for each in (sl.run(faulty, feeds=exported.feeds), run))
        if np.allclose(output, expected, 0.05, 0.05 * np.median(np.abs(expected))):
            found["does not show"] += 1
        else:
            candidate = sl.load(faulty, feeds=exported.feeds)
            found[sl.compare(candidate, baseline=program, providers="cpu", diagnose=False).conclusion] += 1
    return sound.summary, dict(found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=12)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    torch.manual_seed(0)
    for title, make in {
        "Rotary attention": lambda: (RotaryAttention(), [torch.randn(2, 256, 256)]),
        "Rotary attention, float16": lambda: (RotaryAttention().half(), [torch.randn(1, 256, 256).half()]),
        "YOLO-style head": detection_head,
        "DistilGPT-2 with a static cache": lambda: (Prefill("distilbert/distilgpt2"), [torch.arange(100, 116)[None]]),
    }.items():
        print(title, *conclusions(*make(), options.faults), sep="\n  ", flush=True)
