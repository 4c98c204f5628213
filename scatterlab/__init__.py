"""Build, watch, export, run and judge scatter operations.

Importing this package loads NumPy and nothing heavier. The rest loads on first use.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from scatterlab.bounds import limits
from scatterlab.calls.call import Call
from scatterlab.calls.operations.along import index_add, index_copy, index_fill, index_reduce
from scatterlab.calls.operations.elementwise import scatter, scatter_add, scatter_reduce
from scatterlab.calls.operations.indexed import index_put, setitem
from scatterlab.calls.operations.masked import masked_fill, masked_scatter, put
from scatterlab.calls.operations.onnx_nodes import scatter_elements, scatter_nd, tensor_scatter
from scatterlab.calls.operations.views import diagonal_scatter, select_scatter, slice_scatter
from scatterlab.errors import ScatterError

if TYPE_CHECKING:
    from scatterlab.exporters.export import export
    from scatterlab.exporters.translation import translation_table
    from scatterlab.exporters.upgrade import upgrade
    from scatterlab.programs.entry import capture, from_code, load
    from scatterlab.programs.program import Program
    from scatterlab.providers.discovery import list_providers
    from scatterlab.providers.provider import Provider
    from scatterlab.providers.running import run
    from scatterlab.verdicts.comparison import compare
    from scatterlab.verdicts.hunting import hunt
    from scatterlab.verdicts.shrinking import shrink
    from scatterlab.widgets.lab import Lab

__version__ = "0.1.0"

_LAZY = {
    "Lab": "widgets.lab",
    "Program": "programs.program",
    "Provider": "providers.provider",
    "capture": "programs.entry",
    "compare": "verdicts.comparison",
    "export": "exporters.export",
    "from_code": "programs.entry",
    "hunt": "verdicts.hunting",
    "list_providers": "providers.discovery",
    "load": "programs.entry",
    "run": "providers.running",
    "shrink": "verdicts.shrinking",
    "translation_table": "exporters.translation",
    "upgrade": "exporters.upgrade",
}

__all__ = [
    "Call",
    "Lab",
    "Program",
    "Provider",
    "ScatterError",
    "capture",
    "compare",
    "diagonal_scatter",
    "export",
    "from_code",
    "hunt",
    "index_add",
    "index_copy",
    "index_fill",
    "index_put",
    "index_reduce",
    "limits",
    "list_providers",
    "load",
    "masked_fill",
    "masked_scatter",
    "put",
    "run",
    "scatter",
    "scatter_add",
    "scatter_elements",
    "scatter_nd",
    "scatter_reduce",
    "select_scatter",
    "setitem",
    "shrink",
    "slice_scatter",
    "tensor_scatter",
    "translation_table",
    "upgrade",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'scatterlab' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"scatterlab.{_LAZY[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
