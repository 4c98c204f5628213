"""Time rewritten scatters whose positions come from data, beside the same code written without a scatter.

    python benchmarks/twins.py

Exits 1 if the rewrites take more than 1.3 times their twins by geometric mean, or any takes more than 3 times.
"""

import logging
import statistics
import sys
import time
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import numpy as np
import onnx
import onnxruntime
import torch
from measure import print_machine
from patterns import exported

import scatterlab as sl


def masked_scatter(x, mask, source):
    return x.masked_scatter(mask, source)


def gathered_cells(x, mask, source):
    places = (mask.flatten().long().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.flatten()[places].view_as(x), x)


def gathered_rows(x, mask, source):
    places = (mask.flatten().long().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source[places].view_as(x), x)


def mapped(x, mask):
    y = x.clone()
    y[mask] = torch.tanh(y[mask]) * 2
    return y


def chosen(x, mask):
    return torch.where(mask, torch.tanh(x) * 2, x)


def assigned(x, mask, source):
    y = x.clone()
    y[mask] = source
    return y


def gathered_values(x, mask, source):
    return gathered_rows(x, mask[..., None], source)


def mapped_rows(x, mask):
    y = x.clone()
    y[mask] = y[mask] * 2 + 1
    return y


def chosen_rows(x, mask):
    return torch.where(mask[..., None], x * 2 + 1, x)


def filled(x, mask):
    y = x.clone()
    y[mask] = 3.0
    return y


def filled_by_hand(x, mask):
    return torch.where(mask, 3.0, x)


def cache_copied(cache, position, new):
    return cache.index_copy(2, position + torch.arange(new.shape[2]), new)


def cache_written(cache, position, new):
    cache = cache.clone()
    cache[:, :, position + torch.arange(new.shape[2])] = new
    return cache


def cache_gathered(cache, position, new):
    length, cells = cache.shape[2], torch.arange(cache.shape[2])
    is_new = (cells >= position) & (cells < position + new.shape[2])
    return torch.cat([cache, new], 2).index_select(2, torch.where(is_new, cells - position + length, cells))


def unsorted(x, scores):
    y = torch.zeros_like(x)
    y[scores.argsort()] = x
    return y


def inverted(x, scores):
    return x[scores.argsort().argsort()]


def unsorted_columns(x, scores):
    return torch.zeros_like(x).scatter(1, scores.argsort(1), x)


def inverted_columns(x, scores):
    return x.gather(1, scores.argsort(1).argsort(1))


def cases() -> dict:
    """Each pattern, its twin and their inputs."""
    torch.manual_seed(0)
    x, cache = torch.randn(2, 512, 256), torch.randn(2, 8, 1024, 64)
    rows, step = x[..., 0] > 0, [cache, torch.tensor(5), torch.randn(2, 8, 4, 64)]
    return {
        "`masked_scatter` by cell": (masked_scatter, gathered_cells, [x, x > 0, torch.randn(x.numel())]),
        "`masked_scatter` by row": (masked_scatter, gathered_rows, [x, rows[..., None], torch.randn(1024, 256)]),
        "`y[mask] = values` by row": (assigned, gathered_values, [x, rows, x[rows] * 2]),
        "`y[mask] = f(y[mask])` by cell": (mapped, chosen, [x, x > 0]),
        "`y[mask] = f(y[mask])` by row": (mapped_rows, chosen_rows, [x, rows]),
        "`y[mask] = c`": (filled, filled_by_hand, [x, x > 0]),
        "KV cache, by assignment": (cache_written, cache_gathered, step),
        "KV cache, by `index_copy`": (cache_copied, cache_gathered, step),
        "Permutation of rows": (unsorted, inverted, [torch.randn(4096, 256), torch.randn(4096)]),
        "Permutation within rows": (unsorted_columns, inverted_columns, list(torch.randn(2, 64, 2048))),
    }


def best_seconds(models: list[onnx.ModelProto], feeds: dict) -> list[float]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    sessions = [onnxruntime.InferenceSession(model.SerializeToString(), options) for model in models]
    answers = [session.run(None, feeds)[0] for session in sessions]
    for answer in answers:
        np.testing.assert_allclose(answer, answers[0], 1e-4, 1e-5)
    best = [np.inf] * len(sessions)
    for _ in range(15):
        for number, session in enumerate(sessions):
            start = time.perf_counter()
            session.run(None, feeds)
            best[number] = min(best[number], time.perf_counter() - start)
    return best


def measure(pattern, twin, example, exporter: str, dynamic_axes: list[int]) -> list[float]:
    """The time of the export, of its default rewrite, and of its rewrite with no scatter, as ratios to the twin's."""
    (model, feeds), (by_hand, _) = (exported(each, example, exporter, dynamic_axes) for each in (pattern, twin))
    new = [sl.rewrite(model, avoid=avoid, feeds=feeds).model for avoid in ([], ["ScatterND", "ScatterElements"])]
    peer, *ours = best_seconds([by_hand, model, *new], feeds)
    return [each / peer for each in ours]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_machine()
    logging.disable(logging.WARNING)
    print("| Pattern | As exported | Default rewrite | With avoid | With avoid, worst |\n|---|---|---|---|---|")
    ratios = []
    for name, case in cases().items():
        found = [measure(*case, exporter, axes) for exporter in ("torchscript", "dynamo") for axes in ([], [0])]
        avoiding = [each[-1] for each in found]
        ratios += avoiding
        cells = [*map(statistics.geometric_mean, zip(*found)), max(avoiding)]
        print(f"| {name} | {' | '.join(f'{cell:.2f}' for cell in cells)} |", flush=True)
    print(f"\nThe geometric mean is {statistics.geometric_mean(ratios):.2f}, and the worst is {max(ratios):.2f}.")
    sys.exit(0 if statistics.geometric_mean(ratios) <= 1.3 and max(ratios) <= 3 else 1)
