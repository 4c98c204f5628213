"""The gallery's entries."""

from __future__ import annotations

import html
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from importlib import resources
from typing import TYPE_CHECKING

import numpy as np

from scatterlab.calls.operations.along import index_add, index_copy, index_fill
from scatterlab.calls.operations.elementwise import scatter, scatter_add, scatter_reduce
from scatterlab.calls.operations.indexed import index_put, setitem
from scatterlab.calls.operations.masked import masked_scatter
from scatterlab.calls.operations.onnx_nodes import scatter_elements, scatter_nd
from scatterlab.errors import ScatterError
from scatterlab.releases.packages import Release, listed

if TYPE_CHECKING:
    from scatterlab.calls.call import Call
    from scatterlab.programs.program import Program
    from scatterlab.verdicts.row import Row

_GITHUB = "https://github.com/"


@dataclass(frozen=True, repr=False)
class Entry:
    """One report, and the route that it was about."""

    title: str
    link: str
    #: What the thread says went wrong, whether or not it still does.
    summary: str
    #: Makes the case. It holds all the context that the fault needs, so that it also fails outside `check`.
    subject: Callable[[], Call | Program]
    _: KW_ONLY
    #: A runtime's case is an ONNX builder, which our exporter turns into exactly its one node.
    exporter: str = "scatterlab"
    opset: int = 18
    provider: str = "cpu"
    repeats: int = 1
    #: The last release on which the case was seen to fail. None if it still fails.
    failed_on: Release | None = None
    #: The release after that one, on which it matches.
    fixed_in: Release | None = None
    #: What both are run with, where the installed torch is too new for an ONNX Script of their time.
    alongside: Release | None = None
    #: The verdict on `failed_on`.
    failed_as: str | None = None
    #: Words of the error there, since an old release can also fail for a reason that nobody reported.
    symptom: str = ""

    def check(self, release: Release | None = None) -> Row:
        """Run the case now, on its route.

        Args:
            release: One to run it on, such as `failed_on` or `fixed_in`. This INSTALLS that release.
        """
        from scatterlab.api.comparing import compare
        from scatterlab.providers.provider import as_provider
        from scatterlab.verdicts.route import Route, packages_on, with_release

        route = Route(self.exporter, self.opset, as_provider(self.provider))
        for each in self._releases_with(release) if release else ():
            if each.package not in packages_on(route):
                raise ScatterError(f"{each.package} plays no part in the route ({route}).")
            route = with_release(route, each)
        (row,) = compare(
            self.subject(),
            exporters=[str(route.exporter)],
            opsets=[self.opset],
            providers=[route.provider],
            repeats=self.repeats,
            progress=False,
        ).rows
        return row

    def shows_fault(self, row: Row) -> bool:
        """Whether a row fails in the way that the case did on `failed_on`."""
        return row.verdict == self.failed_as and self.symptom in row.detail

    def _releases_with(self, release: Release) -> list[Release]:
        if self.alongside and self.alongside.package != release.package:
            return [release, self.alongside]
        return [release]

    def __repr__(self) -> str:
        return f"Entry({self.title}: {self.link})"

    def _repr_html_(self) -> str:
        sentences = [self.summary]
        if self.failed_on:
            sentences.append(f"It fails on {listed(self._releases_with(self.failed_on))}.")
        if self.fixed_in:
            sentences.append(f"It is fixed in {self.fixed_in}.")
        link = f'<a href="{html.escape(self.link)}">{html.escape(self.title)}</a>'
        return f"<p>{link}: {html.escape(' '.join(sentences))}</p>"


def gallery() -> tuple[Entry, ...]:
    """Every entry. Nothing runs until its `subject` or `check` is called.

    Example:
        >>> sl.gallery.gallery()[-1].title
        'ScatterElements does not multiply'
    """
    return (*_dynamo_entries(), *_torchscript_entries(), *_runtime_entries())


def _script(name: str) -> Callable[[], Program]:
    def run() -> Program:
        from scatterlab.programs.opening import from_code

        file = resources.files("scatterlab.gallery") / "cases" / name
        return from_code(file.read_text(encoding="utf-8"), name=name)

    return run


def _zeros(*shape: int) -> np.ndarray:
    return np.zeros(shape, "float32")


def _dynamo_entries() -> list[Entry]:
    return [
        Entry(
            "Accumulating into every row forgets the data",
            _GITHUB + "microsoft/onnxscript/pull/3049",
            "When a constant index names each row in order, the optimizer swaps an adding ScatterND for its updates.",
            _script("constant_index_of_every_row.py"),
            exporter="dynamo",
        ),
        Entry(
            "masked_scatter with a mask that broadcasts",
            _GITHUB + "pytorch/pytorch/issues/186146",
            "With one mask entry for each row, the graph took the source's elements in the wrong order.",
            lambda: masked_scatter(_zeros(3, 2), [[True], [False], [True]], [[1, 2], [3, 4]]),
            exporter="dynamo",
            failed_on=Release("onnxscript", "0.7.0"),
            fixed_in=Release("onnxscript", "0.7.1"),
            failed_as="wrong",
        ),
        Entry(
            "include_self=False is ignored",
            _GITHUB + "microsoft/onnxscript/pull/2090",
            "The lowering of scatter_reduce had no logic for include_self, which made graph networks inaccurate.",
            lambda: scatter_reduce([9.0, 9.0], 0, [0, 0], [1, 2], "amax", include_self=False),
            exporter="dynamo",
            failed_on=Release("onnxscript", "0.2.2"),
            fixed_in=Release("onnxscript", "0.2.3"),
            alongside=Release("torch", "2.6.0"),
            failed_as="wrong",
        ),
        Entry(
            "One value for each true entry of a mask",
            _GITHUB + "microsoft/onnxscript/pull/2018",
            "A review notes that lowering x[mask] = values to Where needs the values to broadcast to all of x.",
            lambda: setitem(_zeros(3), np.array([True, False, True]), [1, 2]),
            exporter="dynamo",
            failed_on=Release("onnxscript", "0.7.1"),
            fixed_in=Release("onnxscript", "0.7.2"),
            failed_as="error",
            symptom="Op (Where)",
        ),
        Entry(
            "An index after a full slice",
            _GITHUB + "microsoft/onnxscript/pull/2061",
            "The lowering of index_put read only the first index, and could not take None for a whole axis.",
            lambda: index_put(_zeros(2, 3), (None, [2, 0]), [[1, 2], [3, 4]]),
            exporter="dynamo",
            failed_on=Release("onnxscript", "0.2.2"),
            fixed_in=Release("onnxscript", "0.2.3"),
            alongside=Release("torch", "2.6.0"),
            failed_as="error",
            symptom="has an empty string",
        ),
        Entry(
            "index_copy_ with a length that depends on the data",
            _GITHUB + "pytorch/pytorch/issues/158739",
            "Copying a varying number of rows into a buffer of fixed size raised a TypeError during the export.",
            _script("index_of_varying_length.py"),
            exporter="dynamo",
            failed_on=Release("onnxscript", "0.5.6"),
            fixed_in=Release("onnxscript", "0.5.7"),
            alongside=Release("torch", "2.9.1"),
            failed_as="unsupported",
            symptom="'int' and 'SymbolicDim'",
        ),
    ]


def _torchscript_entries() -> list[Entry]:
    return [
        Entry(
            "index_add loses duplicates",
            _GITHUB + "pytorch/pytorch/issues/111159",
            "The graph agrees with torch while the index is unique, and differs once a position repeats.",
            lambda: index_add([1.0, 2.0], 0, [1, 1], [10, 20]),
            exporter="torchscript",
        ),
        Entry(
            "index_put accumulates only the last duplicate",
            _GITHUB + "pytorch/pytorch/issues/61034",
            "With accumulate=True and a repeated index, the graph adds just one of the values.",
            lambda: index_put([1.0, 2.0], ([1, 1],), [10, 20], accumulate=True),
            exporter="torchscript",
            opset=11,
        ),
        Entry(
            "scatter_add is wrong at opset 11",
            _GITHUB + "pytorch/pytorch/issues/125835",
            "With repeated targets, the export to an opset that has no reductions succeeds and gives other sums.",
            lambda: scatter_add([1.0, 2.0], 0, [1, 1], [10, 20]),
            exporter="torchscript",
            opset=11,
        ),
        Entry(
            "A write through a view is dropped",
            _GITHUB + "pytorch/pytorch/issues/95050",
            "masked_fill_ on a view of a tensor leaves no trace in a graph that returns the tensor itself.",
            _script("write_through_view.py"),
            exporter="torchscript",
        ),
        Entry(
            "A mask together with a column",
            _GITHUB + "pytorch/pytorch/issues/159295",
            "x[mask, column] = values exports, but the graph fails in a Reshape when it runs.",
            _script("mask_and_column.py"),
            exporter="torchscript",
            opset=11,
        ),
        Entry(
            'scatter with reduce="multiply"',
            _GITHUB + "pytorch/pytorch/issues/86684",
            "The exporter trips an assertion, because its scatter expects one argument fewer.",
            lambda: scatter([2.0, 3.0], 0, [1], [5], reduce="multiply"),
            exporter="torchscript",
        ),
        Entry(
            "scatter_reduce cannot take a mean",
            _GITHUB + "pytorch/pytorch/issues/101535",
            "The export is refused. A reply says that mean will stay out, since ONNX had no such reduction.",
            lambda: scatter_reduce([0.0, 0.0], 0, [0, 0], [2, 4], "mean"),
            exporter="torchscript",
        ),
        Entry(
            "include_self=False is refused",
            _GITHUB + "pytorch/pytorch/issues/106373",
            "The exporter raises for any scatter_reduce that leaves the data's own values out.",
            lambda: scatter_reduce([9.0, 9.0], 0, [0, 0], [1, 2], "amax", include_self=False),
            exporter="torchscript",
        ),
        Entry(
            "Two indices with a slice between them",
            _GITHUB + "pytorch/pytorch/issues/119993",
            "The exporter raises that the index tensors of an assignment must be next to each other.",
            lambda: setitem(_zeros(2, 2, 2), ([0, 1], slice(None), [1, 0]), [[1, 2], [3, 4]]),
            exporter="torchscript",
            opset=16,
        ),
        Entry(
            "scatter_reduce has no export",
            _GITHUB + "pytorch/pytorch/issues/84260",
            "The exporter did not know the operator, even for a sum.",
            lambda: scatter_reduce([1.0, 2.0], 0, [1, 1], [10, 20], "sum"),
            exporter="torchscript",
            opset=16,
            failed_on=Release("torch", "2.0.1"),
            fixed_in=Release("torch", "2.1.0"),
            failed_as="unsupported",
            symptom="aten::scatter_reduce",
        ),
        Entry(
            "index_copy along a negative dim",
            _GITHUB + "pytorch/pytorch/pull/114050",
            "The helper that reshapes the index did not allow for a dim that counts from the end.",
            lambda: index_copy(_zeros(2, 3), -1, [2], [[1], [2]]),
            exporter="torchscript",
            failed_on=Release("torch", "2.1.2"),
            fixed_in=Release("torch", "2.2.0"),
            failed_as="error",
            symptom="must have the same rank",
        ),
        Entry(
            "index_fill on a vector",
            _GITHUB + "pytorch/pytorch/issues/139594",
            "The export raised for 1-D data and dim 0.",
            lambda: index_fill([1.0, 2.0, 3.0], 0, [2], 7),
            exporter="torchscript",
            failed_on=Release("torch", "2.5.1"),
            fixed_in=Release("torch", "2.6.0"),
            failed_as="error",
            symptom="IndexError",
        ),
        Entry(
            "scatter_add with a source larger than the index",
            _GITHUB + "pytorch/pytorch/pull/89787",
            "torch ignores the surplus, but ONNX wants equal shapes, and the exporter did not slice the source.",
            lambda: scatter_add([1.0, 2.0], 0, [1], [10, 20]),
            exporter="torchscript",
            opset=16,
            failed_on=Release("torch", "1.13.1"),
            fixed_in=Release("torch", "2.0.0"),
            failed_as="unsupported",
            symptom="same dimensionality",
        ),
    ]


def _runtime_entries() -> list[Entry]:
    halves = np.array([1, 2], "float16")
    return [
        Entry(
            "An adding ScatterND differs from run to run",
            _GITHUB + "microsoft/onnxruntime/issues/23396",
            "The same inputs, with repeated indices, give other sums each time on the CPU.",
            # The runtime shares the rows among its threads only when there are many.
            lambda: scatter_nd(_zeros(2, 64), np.zeros((20_000, 1), "int64"), _zeros(20_000, 64) + 1, "add"),
            repeats=200,
        ),
        Entry(
            "ScatterElements cannot add float16",
            _GITHUB + "microsoft/onnxruntime/pull/32025",
            "The CPU kernel raises for add and mul in both 16-bit float types.",
            lambda: scatter_elements(halves, [1, 1], [4, 8], reduction="add"),
        ),
        Entry(
            "ScatterND cannot reduce float16",
            _GITHUB + "microsoft/onnxruntime/pull/32065",
            "The CPU kernel raises for every reduction in both 16-bit float types.",
            lambda: scatter_nd(halves, [[1]], [4], "max"),
        ),
        Entry(
            "ScatterElements cannot take the max of float16",
            _GITHUB + "microsoft/onnxruntime/issues/18864",
            "The CPU kernel raised for this type and reduction, which stopped several graph networks.",
            lambda: scatter_elements(halves, [1, 1], [8, 4], reduction="max"),
            failed_on=Release("onnxruntime", "1.17.3"),
            fixed_in=Release("onnxruntime", "1.18.0"),
            failed_as="unsupported",
            symptom="MLFloat16",
        ),
        Entry(
            "An index tuple of length zero",
            _GITHUB + "microsoft/onnxruntime/pull/32034",
            "A change set out to refuse this ScatterND. A review objects that it validly writes the whole tensor.",
            lambda: scatter_nd(_zeros(2), np.zeros((1, 0), "int64"), [[1, 2]]),
            failed_on=Release("onnxruntime", "1.29.0"),
            fixed_in=Release("onnxruntime", "1.30.0"),
            failed_as="crash",
        ),
        Entry(
            "max drops NaN",
            _GITHUB + "openvinotoolkit/openvino/issues/35933",
            "ScatterElements with max or min returns a finite value where NaN takes part.",
            lambda: scatter_elements([1.0, np.nan], [0, 1], [np.nan, 2], reduction="max"),
            provider="openvino",
        ),
        Entry(
            "ScatterND reads a coordinate as a list of rows",
            _GITHUB + "onnx/onnx/issues/5353",
            "The evaluator disagreed with ONNX Runtime when an index tuple had more than one member.",
            lambda: scatter_nd(_zeros(2, 2), [[0, 1]], [5]),
            provider="reference",
            failed_on=Release("onnx", "1.14.1"),
            fixed_in=Release("onnx", "1.15.0"),
            failed_as="wrong",
        ),
        Entry(
            "ScatterND with min or max misreads a coordinate",
            _GITHUB + "onnx/onnx/issues/8096",
            "These two reductions indexed with an array where the others use a tuple, and the evaluator raised.",
            lambda: scatter_nd(_zeros(2, 3), [[0, 2]], [-5], "min"),
            provider="reference",
            failed_on=Release("onnx", "1.22.0"),
            fixed_in=Release("onnx", "1.23.0"),
            failed_as="error",
            symptom="IndexError",
        ),
        Entry(
            "ScatterElements does not multiply",
            _GITHUB + "onnx/onnx/pull/7842",
            "The evaluator had no case for the mul reduction.",
            lambda: scatter_elements([2.0, 3.0], [1], [5], reduction="mul"),
            provider="reference",
            failed_on=Release("onnx", "1.21.0"),
            fixed_in=Release("onnx", "1.22.0"),
            failed_as="wrong",
        ),
    ]


def table_line(entry: Entry, row: Row) -> str:
    """An entry with its releases and its verdict, as a line of a Markdown table."""
    _, project, _, number = entry.link.removeprefix(_GITHUB).split("/")
    failed = f"{listed(entry._releases_with(entry.failed_on))}: {entry.failed_as}" if entry.failed_on else ""
    cells = (entry.title, f"[{project} {number}]({entry.link})", row.route, failed, entry.fixed_in or "", row._outcome)
    return f"| {' | '.join(map(str, cells))} |"


def print_table() -> None:
    print("| Case | Report | Route | Last failed on | Fixed in | Verdict |\n|---|---|---|---|---|---|")
    for each in gallery():
        print(table_line(each, each.check()), flush=True)
