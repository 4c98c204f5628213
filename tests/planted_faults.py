"""Random models with duplicate indices and ties, each with and without one planted fault.

`python tests/planted_faults.py COUNT` prints the conclusions for each kind of model. A fault counts only if it changes
the output, which torch eager or plain ONNX Runtime decides.
"""

import collections
import re
import sys
import warnings
from dataclasses import dataclass, replace

import numpy as np
import onnx
import torch
from rewriting.plain import plain_run

import scatterlab as sl
from scatterlab.verdicts.comparison import examiner_for

SIZE = 8
#: Each keeps its input's scale, which it is told.
LAYERS = {
    "replace": lambda x, i, scale, flip: x.scatter(0, flip(i), flip(x * 2 + scale)),
    "assign": lambda x, i, scale, flip: x.index_put((flip(i),), flip(x + torch.arange(1, SIZE + 1).to(x) * scale)),
    "add": lambda x, i, scale, flip: x.float().scatter_add(0, i, x.float()).to(x),
    "max": lambda x, i, scale, flip: x.float().scatter_reduce(0, i, x.float().roll(1, 0) * 1.5, "amax").to(x),
    "rank": lambda x, i, scale, flip: x + (i % 3).float().topk(SIZE).indices.to(x) * scale,
    "sum": lambda x, i, scale, flip: x.float().cumsum(0).to(x) - x / 2,
    "wave": lambda x, i, scale, flip: x + (x.float() / scale).tanh().to(x) * scale,
    "shift": lambda x, i, scale, flip: x.roll(3, 0) + scale,
}
ONE_CELL = torch.arange(SIZE) == 2
FAULTS = {
    "one cell": lambda x: torch.where(ONE_CELL, x * 1.25, x),
    "every cell": lambda x: x * 1.125,
    "sign": lambda x: -x,
    "NaN": lambda x: torch.where(ONE_CELL, torch.nan, x),
    "shape": lambda x: x[:-1],
}
#: These go into outputs of their own, beside the floats.
EXACT_FAULTS = ("integer", "boolean")


@dataclass
class Design:
    layers: list[str]
    fault: str
    place: int
    scale: float
    dtype: torch.dtype
    reverses: bool
    example: tuple


def design(seed):
    chance = np.random.default_rng(seed)
    layers = [str(chance.choice(["replace", "assign"])), *map(str, chance.choice(list(LAYERS), chance.integers(1, 4)))]
    chance.shuffle(layers)
    fault, is_half = str(chance.choice([*FAULTS, *EXACT_FAULTS])), chance.random() < 0.3
    place = len(layers) - 1 if fault in ("shape", "NaN") else int(chance.integers(len(layers)))
    scale, dtype = (
        10.0 ** int(chance.integers(*(-4, 2) if is_half else (-8, 9))),
        torch.half if is_half else torch.float,
    )
    x = torch.tensor((chance.permutation(SIZE) + chance.uniform(1, 1.5, SIZE)) * scale).to(dtype)
    return Design(
        layers, fault, place, scale, dtype, chance.random() < 0.5, (x, torch.tensor(chance.integers(0, 4, SIZE)))
    )


def torch_model(plan, is_faulty, reverses):
    def model(x, i):
        ids, flags = i + 100_000, i > 1
        for number, name in enumerate(plan.layers):
            x = LAYERS[name](x, i, plan.scale, lambda each: each.flip(0) if reverses() else each)
            x = FAULTS[plan.fault](x) if plan.fault in FAULTS and number == plan.place and is_faulty() else x
        if plan.fault in EXACT_FAULTS and is_faulty():
            return (x, ids + ONE_CELL, flags) if plan.fault == "integer" else (x, ids, flags ^ ONE_CELL)
        return x, ids, flags

    return model


def differ(faulty, sound):
    """By at least a twentieth of some cell, which no rounding explains."""
    pairs = [(np.asarray(one), np.asarray(other)) for one, other in zip(faulty, sound)]
    return any(
        one.shape != other.shape or not np.allclose(one.astype(float), other, 0.05 * (other.dtype.kind == "f"), 0)
        for one, other in pairs
    )


def in_torch(seed, is_faulty):
    """The fault is there only in the export, which may also write duplicates in reverse, as a runtime may."""
    plan, exporting = design(seed), torch.onnx.is_in_onnx_export
    outputs = [
        torch_model(plan, lambda each=each: each, lambda: plan.reverses)(*plan.example) for each in (True, False)
    ]
    if is_faulty and not differ(*outputs):
        return None
    model = torch_model(plan, lambda: is_faulty and exporting(), lambda: plan.reverses and exporting())
    return sl.compare(
        sl.capture(model, plan.example), exporters="torchscript", providers="cpu", diagnose=False
    ).conclusion


ONNX_LAYERS = {
    "replace": "a = Add (x, x) y = ScatterElements (x, i, a)",
    "add": 'a = Cast <to = 1> (x) b = ScatterElements <reduction = "add"> (a, i, a) y = CastLike (b, x)',
    "sum": "a = Cast <to = 1> (x) b = CumSum (a, zero) y = CastLike (b, x)",
    "wave": "a = Div (x, scale) b = Tanh (a) c = Mul (b, scale) y = Add (x, c)",
    "shrink and grow": "a = Mul (x, small) FAULT y = Div (b, small)",
}
ONNX_FAULTS = {
    "one cell": "f = Mul ({0}, more) {1} = Where (cell, f, {0})",
    "every cell": "{1} = Mul ({0}, more)",
    "sign": "{1} = Neg ({0})",
    "zeros": "{1} = Sub ({0}, {0})",
}
PLACES = {
    "graph": "{body}",
    "branch": "OUT = If (always) <then_branch = yes () => (T[8] y) {{ {body} }}, "
    "else_branch = no () => (T[8] z) {{ z = Identity (IN) }}>",
    "loop": "OUT = Loop (twice, always, IN) <body = step (int64 n, bool go, T[8] x) => (bool on, T[8] y) "
    "{{ on = Identity (go) {body} }}>",
}


def onnx_model(seed, is_faulty):
    """Some layers lie in a branch or a loop. The sound model has the same nodes, with an Identity for the fault."""
    plan, chance, nodes = design(seed), np.random.default_rng([seed, 1]), []
    layers = [
        str(chance.choice(["replace", "add"])),
        *map(str, chance.choice(list(ONNX_LAYERS), chance.integers(1, 3))),
    ]
    chance.shuffle(layers)
    fault, spot = str(chance.choice([*ONNX_FAULTS, *EXACT_FAULTS])), chance.integers(len(layers))
    for number, name in enumerate(layers):
        form = ONNX_FAULTS[fault] if is_faulty and number == spot and fault in ONNX_FAULTS else "{1} = Identity ({0})"
        body, place = ONNX_LAYERS[name], str(chance.choice(list(PLACES)))
        if "FAULT" in body:
            body = body.replace("FAULT", form.format("a", "b"))
        else:
            body = f"{body.replace('y =', 'w =')} {form.format('w', 'y')}"
        ends = {"IN": f"v{number}", "OUT": f"v{number + 1}"}
        ends |= {"graph": {"x": ends["IN"], "y": ends["OUT"]}, "branch": {"x": ends["IN"]}, "loop": {}}[place]
        names = {name: f"{name}{number}" for name in (*"abcfnwxyz", "go", "on")} | ends
        nodes.append(renamed(PLACES[place].format(body=body), names))
    ids = "offset = Cast <to = 7> (cell)" if is_faulty and fault == "integer" else "offset = Sub (i, i)"
    flags = "flags = Xor (big, cell)" if is_faulty and fault == "boolean" else "flags = Identity (big)"
    is_half = plan.dtype == torch.half
    text = f"""<ir_version: 9, opset_import: ["" : 18]> g (T[8] v0, int64[8] i)
        => (T[8] out, int64[8] ids, bool[8] flags)
        <int64 zero = {{0}}, int64 twice = {{2}}, int64 base = {{100000}}, bool always = {{1}},
        bool[8] cell = {{0, 0, 1, 0, 0, 0, 0, 0}}> {{ {" ".join(nodes)} out = Identity (v{len(layers)})
        {ids} far = Add (i, base) ids = Add (far, offset) big = Less (i, twice) {flags} }}"""
    model = onnx.parser.parse_model(text.replace("T[", "float16[" if is_half else "float["))
    for name, value in {"scale": plan.scale, "more": 1.25, "small": 0.5 if is_half else 1e-5}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value, "e" if is_half else "f"), name))
    return model, {"v0": plan.example[0].numpy(), "i": plan.example[1].numpy()}


def renamed(text, names):
    return re.sub(r"\b\w+\b", lambda word: names.get(word[0], word[0]), text)


def onnx_pair(seed, is_faulty):
    (sound, feeds), (other, _) = onnx_model(seed, False), onnx_model(seed, is_faulty)
    outputs = [plain_run(each, feeds) for each in (other, sound)]
    return (sound, other, feeds, outputs[1]) if differ(*outputs) == is_faulty else None


def against_a_model(seed, is_faulty):
    if pair := onnx_pair(seed, is_faulty):
        return sl.compare(sl.load(pair[1], feeds=pair[2]), baseline=pair[0], providers="cpu", diagnose=False).conclusion


def against_saved_outputs(seed, is_faulty):
    if pair := onnx_pair(seed, is_faulty):
        saved = dict(zip(("out", "ids", "flags"), pair[3]))
        return sl.compare(sl.load(pair[1], feeds=pair[2]), baseline=saved, providers="cpu", diagnose=False).conclusion


def in_a_runtime(seed, is_faulty):
    """The sound graph is the Program. What runs has the fault, as if a kernel had it."""
    if pair := onnx_pair(seed, is_faulty):
        examiner = examiner_for(sl.load(pair[0], feeds=pair[2]))
        route, running = examiner.route(None, 18, "cpu"), sl.export(sl.load(pair[1], feeds=pair[2])).proto
        judgement = examiner.examine(replace(examiner.export(route.request), proto=running), route)
        return "fails" if judgement.is_failure else "untested" if judgement.untested else "passes"


KINDS = (in_torch, against_a_model, against_saved_outputs, in_a_runtime)


def tally(conclusion_of, seeds, is_faulty):
    conclusions = collections.defaultdict(list)
    for seed in seeds:
        if conclusion := conclusion_of(seed, is_faulty):
            conclusions[str(conclusion)].append(seed)
    return dict(conclusions)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for function in KINDS:
        for planted in (True, False):
            found = tally(function, range(int(sys.argv[1])), planted)
            counts = {conclusion: len(seeds) if len(seeds) > 12 else seeds for conclusion, seeds in found.items()}
            print(function.__name__, "with a fault" if planted else "sound", counts, flush=True)
