"""Seeded models with scatters, each rewritten and then run beside its original on inputs that `rewrite` never saw.

`python tests/rewriting/generated_models.py COUNT [FIRST]` prints the counts. Run it with `tests` on PYTHONPATH.
"""

import collections
import re
import sys
from dataclasses import dataclass

import numpy as np
import onnx
from rewriting.plain import EVERY_SCATTER, plain_run

import scatterlab as sl

DTYPES = {"float": "f4", "double": "f8", "float16": "f2", "int64": "i8", "int32": "i4", "int8": "i1", "uint8": "u1"}
DTYPES |= {"bool": "?"}
OPTIONS = [{}, *[{"avoid": EVERY_SCATTER}] * 4, {"avoid": ["ScatterND"]}, {"avoid": ["ScatterElements"]}]
OPTIONS += [{"opset": 11}, {"opset": 13, "avoid": EVERY_SCATTER}, {"opset": 21}, {"target": "tensorrt"}]
#: Each gives `out` from `x` [rows, columns] and the inputs `u` [writes, columns], `i` [writes] and `mask` [rows].
STEPS = {
    "rows from data": "t = Unsqueeze(i, one) out = ScatterND <REDUCTION> (x, t, u)",
    "expanded": "t = Unsqueeze(i, one) s = Shape(u) e = Expand(t, s) out = ScatterElements <REDUCTION> (x, e, u)",
    "cells from data": """v = Slice(u, zero, one, one) t = Unsqueeze(i, one)
        out = ScatterElements <REDUCTION, axis = -2> (x, t, v)""",
    "index tuples": """s = Shape(u) z = Shape(x) n = Gather(z, one_) r = Range(zero_, n, one_) v = Unsqueeze(i, one)
        e = Expand(v, s) f = Expand(r, s) p = Unsqueeze(e, minus) top = Unsqueeze(f, minus)
        t = Concat <axis = -1> (p, top) out = ScatterND <REDUCTION> (x, t, u)""",
    "between transposes": """v = Transpose(x) e = Transpose(v) t = Unsqueeze(i, one) f = ScatterND <REDUCTION> (e, t, u)
        p = Transpose(f) out = Transpose(p)""",
    "an index for each column": """s = Shape(u) n = Gather(s, one_) r = Range(zero_, n, one_) f = Mod(r, two_)
        t = Unsqueeze(i, one) e = Mul(t, f) out = ScatterElements <REDUCTION> (x, e, u)""",
    "one write in each column": """v = Slice(u, zero, one) s = Shape(v) z = Slice(i, zero, one) e = Expand(z, s)
        n = Gather(s, one_) r = Range(zero_, n, one_) f = Mod(r, two_) t = Mul(e, f)
        out = ScatterElements <REDUCTION> (x, t, v)""",
    "first rows": """s = Shape(u) n = Gather(s, zero_) r = Range(zero_, n, one_) t = Unsqueeze(r, one)
        out = ScatterND <REDUCTION> (x, t, u)""",
    "last row": "v = Slice(u, zero, one) t = Unsqueeze(minus, one) out = ScatterND <REDUCTION> (x, t, v)",
    "fixed columns": """v = Slice(x, one, three, one) s = Shape(v) e = Expand(pair, s)
        out = ScatterElements <REDUCTION, axis = 1> (x, e, v)""",
    "masked rows": """z = NonZero(mask) t = Transpose(z) s = Shape(t) n = Gather(s, zero) v = Slice(x, zero, n)
        out = ScatterND <REDUCTION> (x, t, v)""",
    "permutation": """f = Cast <to = 1> (mask) n = Shape(f) top, p = TopK(f, n) t = Unsqueeze(p, one)
        out = ScatterND <REDUCTION> (x, t, x)""",
}
CONSTANTS = """int64[1] zero = {0}, int64[1] one = {1}, int64[1] three = {3}, int64[1] minus = {-1}, int64 zero_ = {0},
    int64 one_ = {1}, int64 two_ = {2}, int64[1, 2] pair = {0, 1}, bool go = {1}"""
LOCALS = ("t", "s", "e", "v", "n", "r", "z", "f", "p", "top")


@dataclass
class Generated:
    model: onnx.ModelProto
    options: dict
    dtype: np.dtype
    #: The rows, the columns and the writes. None stands for a dynamic size.
    sizes: list


def _step(chance, number, source, result, dtype, scope):
    reduction = chance.choice(["none", "none", "add", "mul", "max", "min"][: 2 if dtype in ("bool", "float16") else 6])
    text = STEPS[chance.choice(list(STEPS))].replace("REDUCTION", f'reduction = "{reduction}"')
    names = {name: f"{name}{number}" for name in LOCALS} | {"x": source, "out": result}
    if scope == "loop":
        names |= {"x": f"carried{number}", "out": f"inner{number}"}
    elif scope == "branch":
        names["out"] = f"inner{number}"
    body = re.sub(r"\b\w+\b", lambda word: names.get(word[0], word[0]), text)
    if scope == "loop":
        ends = f"(int64 k{number}, bool c{number}, {dtype}[?, ?] carried{number}) => "
        ends += f"(bool d{number}, {dtype}[?, ?] inner{number})"
        return f"{result} = Loop(two_, go, {source}) <body = b {ends} {{ d{number} = Identity(c{number}) {body} }}>"
    if scope == "branch":
        other = f"b () => ({dtype}[?, ?] same{number}) {{ same{number} = Identity({source}) }}"
        taken = f"a () => ({dtype}[?, ?] inner{number}) {{ {body} }}"
        return f"{result} = If(flag) <then_branch = {taken}, else_branch = {other}>"
    return body


def generate(seed):
    chance = np.random.default_rng(seed)
    dtype, count = str(chance.choice(list(DTYPES))), int(chance.integers(1, 4))
    sizes = [
        None if chance.random() < 0.5 else int(size) for size in (chance.choice([5, 40]), 4, chance.choice([3, 5]))
    ]
    # Exporters give one name to axes that need not be equal.
    symbols = ["rows", "columns", chance.choice(["writes", "rows"])]
    rows, columns, writes = (size or symbol for size, symbol in zip(sizes, symbols))
    names = ["x", *(f"x{number}" for number in range(1, count)), "y"]
    scopes = chance.choice(["plain", "plain", "plain", "loop", "branch"], count)
    steps = "\n".join(_step(chance, n, names[n], names[n + 1], dtype, scopes[n]) for n in range(count))
    inputs = (
        f"{dtype}[{rows}, {columns}] x, {dtype}[{writes}, {columns}] u, int64[{writes}] i, bool[{rows}] mask, bool flag"
    )
    stale = f", {dtype}[5, 4] x1" if count > 1 and None in sizes[:2] and chance.random() < 0.5 else ""
    header, signature = '<ir_version: 10, opset_import: ["": 18, "local": 1]>', f"({inputs}) => ({dtype}[?, ?] y)"
    if chance.random() < 0.2:
        passed = ", ".join(
            ["x, u, i, mask, flag", *(each.split(" = ")[0].split()[-1] for each in CONSTANTS.split("},"))]
        )
        function = f'<domain: "local", opset_import: ["": 18]> F ({passed}) => (y) {{ {steps} }}'
        text = f"{header} g {signature} <{CONSTANTS}> {{ y = local.F({passed}) }} {function}"
    else:
        text = f"{header} g {signature} <{CONSTANTS}{stale}> {{ {steps} }}"
    return Generated(
        onnx.parser.parse_model(text), OPTIONS[chance.integers(len(OPTIONS))], np.dtype(DTYPES[dtype]), sizes
    )


def _values(chance, shape, dtype):
    """Floats are small whole numbers or infinite, so that any order of a sum gives the same."""
    if dtype.kind in "fb":
        return chance.choice([-2, -1, -0.0, 0, 1, 2, 1, np.inf], shape).astype(dtype)
    limits = np.iinfo(dtype)
    numbers = [limits.min, limits.max, 0, 1, 2, -3, 2**31 + 5, 4 * 10**9, 2**53 + 1, -(2**60) - 1]
    return chance.choice(np.array([each for each in numbers if limits.min <= each <= limits.max], dtype), shape)


def unseen_feeds(case, seed):
    chance = np.random.default_rng([seed, 1])
    for _ in range(12):
        rows, columns, writes = (size or int(chance.choice([0, 1, 3, 4, 7, 7, 23])) for size in case.sizes)
        yield {
            "x": _values(chance, (rows, columns), case.dtype),
            "u": _values(chance, (writes, columns), case.dtype),
            "i": chance.integers(-rows, max(rows, 1), writes),
            "mask": chance.random(rows) < 0.5,
            "flag": np.array(chance.random() < 0.7),
        }


def outcome(seed):
    """One of "right", "unchanged" and "refused", or else what went wrong."""
    case = generate(seed)
    try:
        new = sl.rewrite(case.model, **case.options)
    except sl.ScatterError as error:
        return f"refused: {error}"
    if not new.changes:
        return "unchanged"
    for feeds in unseen_feeds(case, seed):
        try:
            (expected,) = plain_run(case.model, feeds, quiet=True)
        except Exception:
            continue
        shapes = {name: array.shape for name, array in feeds.items()}
        try:
            (found,) = plain_run(new.model, feeds, quiet=True)
        except Exception as error:
            return f"raises: {shapes} {error}"
        # ONNX leaves NaN under max and min open, and a sum or a product with an infinity can give one.
        if found.shape != expected.shape or not ((found == expected) | (found != found) | (expected != expected)).all():
            return (
                f"wrong: {shapes} gives {found.shape} {found.ravel()[:8]}, not {expected.shape} {expected.ravel()[:8]}"
            )
    return "right"


if __name__ == "__main__":
    counts, first = collections.Counter(), int(sys.argv[2]) if sys.argv[2:] else 0
    for each in range(first, first + int(sys.argv[1])):
        kind, _, detail = outcome(each).partition(": ")
        counts[kind] += 1
        if detail:
            print(each, kind, generate(each).options, detail[:400].replace("\n", " "), flush=True)
    print(dict(counts))
