"""Masks and permutations become what one would write by hand."""

import numpy as np
import pytest
import torch
from patterns import exported
from rewriting.plain import EVERY_SCATTER, operators, plain_run

import scatterlab as sl

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow]


def masked_cells(x, source):
    return x.masked_scatter(x > 0, source)


def masked_rows(x, source):
    return x.masked_scatter(x[..., :1] > 0, source)


def mapped_cells(x, source):
    y, mask = x.clone(), source > 0
    y[mask] = torch.tanh(y[mask]) * 2 + 1
    return y


def mapped_rows(x, source):
    y, mask = x.clone(), source[..., 0] > 0
    y[mask] = y[mask].exp() - y[mask]
    return y


def centred_rows(x, source):
    """Each row depends on all the chosen ones."""
    y, mask = x.clone(), source[..., 0] > 0
    y[mask] = y[mask] - y[mask].sum(0)
    return y


def chosen_cells(x, source):
    y, mask = x.clone(), source > 0
    y[mask] = torch.where(y[mask] > 0, y[mask], (y[mask] * 9).long() * 2)
    return y


def stretched_rows(x, source):
    return x.masked_scatter((x[..., :1] > 0).expand_as(x), source)


def gated(x, source):
    top = source.topk(2)
    return x.scatter(2, top.indices, top.values)


def unsorted(x, source):
    return torch.zeros_like(x).scatter(1, source.argsort(1), x)


def sorted_rows(x, source):
    y = torch.zeros_like(x)
    y[source[:, 0, 0].argsort()] = x
    return y


def largest(x, source):
    return x.scatter_reduce(1, (source > 0).long(), source, "amax")


def assert_as_in_torch(function, model, batch):
    generator = torch.Generator().manual_seed(batch)
    x, source = torch.randn(2, batch, 6, 8, generator=generator)
    for each in ((x, source), (x.abs(), source.abs()), (-x.abs(), -source.abs())):
        (found,) = plain_run(model, {f"input_{number}": tensor.numpy() for number, tensor in enumerate(each)})
        np.testing.assert_allclose(found, function(*each), rtol=1e-4, atol=1e-5)


def export(function, exporter, is_dynamic):
    example = list(torch.randn(2, 4, 6, 8, generator=torch.Generator().manual_seed(0)))
    return exported(function, example, exporter, [0] if is_dynamic else [])[0]


MASKS = {masked_cells: "CumSum", masked_rows: "CumSum", mapped_cells: "Where", mapped_rows: "Where", centred_rows: ""}
MASKS |= {chosen_cells: "Where", stretched_rows: "CumSum"}


@pytest.mark.parametrize(("exporter", "is_dynamic"), [("torchscript", False), ("torchscript", True), ("dynamo", True)])
@pytest.mark.parametrize("function", MASKS, ids=lambda function: function.__name__)
@pytest.mark.sampled(4)
def test_a_write_through_a_mask_goes_by_default(function, exporter, is_dynamic):
    new = sl.rewrite(export(function, exporter, is_dynamic))
    new.report.assert_passes()
    assert not new.kept and MASKS[function] in new.changes[-1].what
    assert function is centred_rows or "NonZero" not in operators(new.model)
    for batch in (1, 7) if is_dynamic else (4,):
        assert_as_in_torch(function, new.model, batch)


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize(
    ("function", "words"), [(unsorted, "inverse"), (sorted_rows, "inverse"), (largest, ""), (gated, "2 Where")]
)
@pytest.mark.sampled(3)
def test_other_indices_go_when_they_must(function, words, exporter):
    new = sl.rewrite(export(function, exporter, False), avoid=EVERY_SCATTER)
    new.report.assert_passes()
    assert words in new.changes[-1].what and not operators(new.model) & set(EVERY_SCATTER)
    assert_as_in_torch(function, new.model, 4)
