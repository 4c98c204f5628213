"""Time what sl.rewrite gives, beside three graph optimizers, on ONNX Runtime's CPU.

    pip install onnxslim onnxsim torch-geometric "transformers<5"
    python benchmarks/rewriting.py [--only patterns|architectures]

Exits 1 if a target is missed: three times faster on the patterns by geometric mean, none slower, and no scatter left
when every one is avoided.
"""

import argparse
import copy
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import numpy as np
import onnx
import onnxruntime
import onnxscript.optimizer
import onnxsim
import onnxslim
from architectures import ARCHITECTURES
from patterns import FIXED, exported, fixed_case

import scatterlab as sl
from scatterlab.graphs.scatters import scatters_in
from scatterlab.graphs.scopes import to_ir

EXPORTERS = ("torchscript", "dynamo")
TOOLS: dict[str, Callable[[onnx.ModelProto, dict], onnx.ModelProto]] = {
    "rewrite": lambda model, feeds: sl.rewrite(model, feeds=feeds).model,
    "with avoid": lambda model, feeds: sl.rewrite(model, feeds=feeds, avoid=["ScatterND", "ScatterElements"]).model,
    "onnxslim": lambda model, feeds: onnxslim.slim(model),
    "onnxsim": lambda model, feeds: onnxsim.simplify(model)[0],
    "ONNX Script": lambda model, feeds: onnxscript.optimizer.optimize(model),
}
#: Two runs of one model differ by up to this much.
NOISE = 0.1


@dataclass
class Result:
    scatters: int
    speedup: float
    seconds_to_make: float


def session_for(model: onnx.ModelProto, threads: int = 0) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, threads
    # The idle threads of one session would otherwise take the cores from the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def run_seconds(models: dict[str, onnx.ModelProto], feeds: dict) -> dict[str, float]:
    """The models take turns for five bursts of runs, and each gets the best of its bursts' medians."""
    sessions = {name: session_for(model) for name, model in models.items()}
    medians: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(5):
        for name, session in sessions.items():
            times: list[float] = []
            while len(times) < 3 or sum(times) < 0.03:
                start = time.perf_counter()
                session.run(None, feeds)
                times.append(time.perf_counter() - start)
            medians[name].append(statistics.median(times))
    return {name: min(each) for name, each in medians.items()}


def measure(model: onnx.ModelProto, feeds: dict) -> dict[str, Result]:
    models, making = {"original": model}, {"original": 0.0}
    expected = session_for(model, threads=1).run(None, feeds)[0]
    for name, tool in TOOLS.items():
        start = time.perf_counter()
        models[name] = tool(copy.deepcopy(model), feeds)
        making[name] = time.perf_counter() - start
        np.testing.assert_allclose(session_for(models[name], threads=1).run(None, feeds)[0], expected, 1e-3, 1e-3)
    seconds = run_seconds(models, feeds)
    return {
        name: Result(len(scatters_in(to_ir(each))), seconds["original"] / seconds[name], making[name])
        for name, each in models.items()
    }


def patterns() -> bool:
    print(f"| Pattern | Scatters | {' | '.join(TOOLS)} |\n|{'---|' * (len(TOOLS) + 2)}")
    everything = []
    for function in FIXED:
        cases = [fixed_case(function, exporter, is_dynamic) for exporter in EXPORTERS for is_dynamic in (False, True)]
        results = [measure(*case) for case in cases]
        print_row(function.__name__.replace("_", " "), results)
        everything += results
    print_row("All", everything)
    speedups = [each["rewrite"].speedup for each in everything]
    making = statistics.median(each["rewrite"].seconds_to_make for each in everything)
    print(f"\nThe lowest ratio of a default rewrite is {min(speedups):.2f}. The median rewrite takes {making:.2f} s.\n")
    none_left = not any(each["with avoid"].scatters for each in everything)
    return statistics.geometric_mean(speedups) >= 3 and min(speedups) > 1 - NOISE and none_left


def architecture_exports() -> Iterator[tuple[str, onnx.ModelProto, dict]]:
    for name, build in ARCHITECTURES.items():
        module, example = build()
        # The batch is free, except in a graph network, which has none. dynamo cannot export this Swin.
        free_axes = [] if name.startswith(("Graph", "Swin")) else [0]
        for exporter in EXPORTERS[: 1 if name.startswith("Swin") else None]:
            yield f"{name}, {exporter}", *exported(module, example, exporter, free_axes)


def architectures() -> None:
    print(f"| Model | Scatters | {' | '.join(TOOLS)} | Time to rewrite |\n|{'---|' * (len(TOOLS) + 3)}")
    for name, model, feeds in architecture_exports():
        result = measure(model, feeds)
        print_row(name, [result], f" {result['rewrite'].seconds_to_make:.1f} s |")


def print_row(name: str, results: list[dict[str, Result]], more: str = "") -> None:
    cells = [name, str(sum(each["original"].scatters for each in results))]
    for tool in TOOLS:
        speedup = statistics.geometric_mean(each[tool].speedup for each in results)
        cells.append(f"{speedup:.2f}× ({sum(each[tool].scatters for each in results)})")
    print(f"| {' | '.join(cells)} |{more}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["patterns", "architectures"])
    only = parser.parse_args().only
    warnings.simplefilter("ignore")
    is_met = only == "architectures" or patterns()
    if only != "patterns":
        architectures()
    sys.exit(0 if is_met else 1)
