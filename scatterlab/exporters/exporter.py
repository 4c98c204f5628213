"""What an exporter says about itself. The rest of scatterlab reads these records, and tests no exporter's name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx

from scatterlab.calls.call import Call
from scatterlab.exporters.exported import Request


@dataclass(frozen=True)
class Exporter:
    name: str
    #: Where its faults are reported.
    tracker: str
    #: Gives the keywords of `torch.onnx.export`, from the request, each input's free axes, and torch's `Dim.AUTO`.
    #: The worker passes them to torch and a standalone script prints them, so the two cannot differ.
    options: Callable[[Request, dict[str, list[int]], Any], dict[str, Any]]
    #: The keyword that switches its optimizer.
    optimizer_switch: str
    #: How to tell somebody to use it in place of another, with `{opset}` to fill in.
    advice: str | None
    #: The lowest opset that it can be relied on to give, when it goes through torch.
    lowest_opset: int
    #: Quicker exporters have lower numbers, and the Lab runs them first.
    slowness: int
    #: Whether it traces a real run. A trace may fix the example's values in the graph.
    traces: bool = False
    #: The functions of torch by which a model can learn that this exporter is at work.
    questions: tuple[str, ...] = ()
    #: Exports a Call without torch.
    lower: Callable[[Call, Request], onnx.ModelProto] | None = None
    #: Whether it needs scatterlab, so that a standalone script cannot run it.
    is_ours: bool = False
    #: Whether users can choose it.
    listed: bool = True
    #: The packages whose releases its name may give.
    packages: tuple[str, ...] = ()
    #: The first release of torch that has it.
    oldest_torch: str = "0"
