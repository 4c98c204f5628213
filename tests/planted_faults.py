"""Random models with duplicate indices and ties, each with and without one planted fault.

`python tests/planted_faults.py COUNT` prints how many faults the judge of Programs catches, and its false alarms.
A fault is planted only in the graph that runs, and counts only if it changes the output, which torch eager decides.
"""

import collections
import sys
import warnings
from dataclasses import replace

import numpy as np
import onnx
import torch

import scatterlab as sl
from scatterlab.verdicts.comparison import examiner_for

SIZE = 8
LAYERS = {
    "replace": lambda x, i, flip: x.scatter(0, flip(i), flip(x * 2 + 1)),
    "assign": lambda x, i, flip: x.index_put((flip(i),), flip(x + torch.arange(SIZE))),
    "add": lambda x, i, flip: x.scatter_add(0, i, x),
    "max": lambda x, i, flip: x.scatter_reduce(0, i, x.roll(1, 0), "amax"),
    "rank": lambda x, i, flip: x + (x % 3).topk(SIZE).indices,
    "sum": lambda x, i, flip: x.cumsum(0) - x,
    "shift": lambda x, i, flip: x.roll(3, 0) + 1,
}
FAULTS = {
    "one cell": lambda x: x + 1000.5 * (torch.arange(SIZE) == 2),
    "every cell": lambda x: x * 1.25 + 0.5,
    "NaN": lambda x: torch.where(torch.arange(SIZE) == 5, torch.nan, x),
    "shape": lambda x: x[:-1],
}


def torch_case(seed, is_faulty):
    """While it is exported, the model also writes its duplicates in reverse, as a runtime may."""
    chance = np.random.default_rng(seed)
    names = [str(chance.choice(["replace", "assign"])), *map(str, chance.choice(list(LAYERS), chance.integers(1, 4)))]
    chance.shuffle(names)
    fault = str(chance.choice(list(FAULTS)))
    place = len(names) - 1 if fault in ("shape", "NaN") else chance.integers(len(names))
    reverses = chance.random() < 0.5

    def model(x, i, exporting=None, is_faulty=is_faulty):
        exporting = torch.onnx.is_in_onnx_export() if exporting is None else exporting
        for number, name in enumerate(names):
            x = LAYERS[name](x, i, lambda each: each.flip(0) if exporting and reverses else each)
            x = FAULTS[fault](x) if exporting and is_faulty and number == place else x
        return x

    example = torch.tensor(chance.permutation(SIZE) + 1.0).float(), torch.tensor(chance.integers(0, SIZE // 2, SIZE))
    faulty, sound = model(*example, True), model(*example, True, False)
    shows = faulty.shape != sound.shape or not torch.allclose(faulty, sound, 1e-2, 1e-2)
    return sl.capture(lambda x, i: model(x, i), example), shows


def torch_verdict(seed, is_faulty):
    program, shows = torch_case(seed, is_faulty)
    if is_faulty and not shows:
        return None
    return sl.compare(program, exporters="torchscript", providers="cpu", diagnose=False).rows[0].verdict


def onnx_verdict(seed, is_faulty):
    """The sound graph is the Program. What runs has one node's output changed, as by a faulty kernel."""
    exported = sl.export(torch_case(seed, False)[0], exporter="torchscript")
    program, model, chance = sl.load(exported.model, feeds=exported.feeds), exported.model, np.random.default_rng(seed)
    examiner = examiner_for(program)
    route = examiner.route(None, 18, "cpu")
    sound = examiner.export(route.request)
    if not is_faulty:
        return examiner.examine(sound, route).verdict
    run = sl.run(sound, intermediates=True)
    nodes = [node for node in model.graph.node if run.values[node.output[0]].dtype == np.float32]
    node = [node for node in nodes if run.values[node.output[0]].size == SIZE][-chance.integers(1, 3)]
    name, error = node.output[0], (np.arange(SIZE) == chance.integers(SIZE)) * np.float32(1000.5)
    node.output[0] = "before_the_fault"
    model.graph.initializer.append(onnx.numpy_helper.from_array(error.reshape(run.values[name].shape), "fault"))
    adding = onnx.helper.make_node("Add", ["before_the_fault", "fault"], [name], name="fault")
    model.graph.node.insert(list(model.graph.node).index(node) + 1, adding)
    faulty = replace(sound, proto=model)
    if np.allclose(sl.run(faulty).outputs[0], run.outputs[0], 1e-2, 1e-2):
        return None
    return examiner.examine(faulty, route).verdict


def tally(verdict_of, seeds, is_faulty):
    verdicts = collections.defaultdict(list)
    for seed in seeds:
        if verdict := verdict_of(seed, is_faulty):
            verdicts[str(verdict)].append(seed)
    return dict(verdicts)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for function in (torch_verdict, onnx_verdict):
        for planted in (True, False):
            found = tally(function, range(int(sys.argv[1])), planted)
            counts = {verdict: len(seeds) if len(seeds) > 5 else seeds for verdict, seeds in found.items()}
            print(function.__name__, "with a fault" if planted else "sound", counts, flush=True)
