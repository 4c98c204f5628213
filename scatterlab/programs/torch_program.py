"""A torch model with its arguments: live in this process, or from a script in a worker."""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from scatterlab.calls.call import Call
from scatterlab.calls.storage import call_from_json
from scatterlab.errors import ScatterError, refuse
from scatterlab.exporters.exported import Exported, Request
from scatterlab.programs.pasted import Script
from scatterlab.programs.program import Program
from scatterlab.providers.models import SCATTER_BUILDERS, name_nodes

#: Calls a method of the Specimen, wherever that lives.
Ask = Callable[[str, dict[str, Any]], Any]


class Eager:
    """What one eager run gave."""

    def __init__(self, reply: dict[str, Any], describe: Callable[[str, int], str]) -> None:
        self.feeds: dict[str, np.ndarray] = reply["feeds"]
        #: None where torch refused a scatter.
        self.outputs: list[np.ndarray] | None = reply["outputs"]
        #: For each output, the numbers of the calls that it depends on.
        self.upstream: list[list[int]] = reply["upstream"]
        self.records: list[dict[str, Any]] = reply["records"]
        self.is_random: bool = reply["is_random"]
        self.calls = [call_from_json(each.pop("call"), describe(each["file"], each["line"])) for each in self.records]


class TorchProgram(Program):
    def __init__(self, name: str, ask: Ask, reply: dict[str, Any], script: Script | None = None) -> None:
        self.name, self._ask, self.script, self._path = name, ask, script, reply.get("path")
        self.eager = Eager(reply, self._describe)
        self.calls: list[Call] = self.eager.calls
        self.notes = reply["notes"]
        if self.eager.is_random:
            self.notes.append("The model draws random numbers, so its scatters are judged but its outputs are not.")
        #: The exporters and the opset that the script asked for.
        self.route: tuple[list[str], int] | None = reply.get("route")
        self.free_axes: dict[str, list[int]] = reply["free_axes"]
        #: Whether the script asked for CUDA and ran on the CPU.
        self.on_cpu: bool = reply.get("on_cpu", False)
        self._failed: list[tuple[int, int]] = reply.get("failed", [])
        #: The script's own `other_args`, for a rerun.
        self.other_feeds: dict[str, np.ndarray] | None = reply.get("other_feeds")

    def _describe(self, file: str, line: int) -> str:
        if self.script and os.path.basename(file) == os.path.basename(self._path or ""):
            place, text = self.script.place(line), self.script.code.split("\n")[line - 1]
        else:
            place, text = f"{os.path.basename(file)}, line {line}", linecache.getline(file, line)
        return f"{place} ({text.strip()[:80]})" if text.strip() else place

    def runnable_code(self) -> str:
        """The script without its blank stretches, and without the statements that a session went on after."""
        assert self.script is not None
        lines = self.script.code.split("\n")
        for first, last in self._failed:
            lines[first - 1 : last] = [f"# {line}" for line in lines[first - 1 : last]]
        # A future import is valid only at the very top, where the check now stands.
        code = "\n".join(line for line in lines if not line.startswith("from __future__"))
        return re.sub(r"\n{4,}", "\n\n\n", code).strip()

    def run_eagerly(self, feeds: dict[str, np.ndarray]) -> Eager:
        return Eager(self._ask("record", {"feeds": feeds}), self._describe)

    def _export(self, request: Request, probed: bool = False) -> Exported:
        feeds = self.eager.feeds
        named = request.dynamic if not isinstance(request.dynamic, bool) else {}
        refuse(
            "A Program's code decides what is constant, so it takes no constants." if request.constants else None,
            *(f"dynamic names {name!r}, but the inputs are {', '.join(feeds)}." for name in named if name not in feeds),
        )
        if request.exporter is None:
            raise ScatterError("A torch Program needs an exporter.")
        model = onnx.load_from_string(self._ask("export", {"request": vars(request), "feeds": feeds, "probed": probed}))
        name_nodes(model)
        kept = {entry.name: feeds[entry.name] for entry in model.graph.input if entry.name in feeds}
        return Exported(model, kept, request=request)

    def nodes_of(self, number: int, exported: Exported) -> list[str]:
        def line_of(record: dict[str, Any]) -> str:
            return f'{os.path.basename(record["file"])}", line {record["line"]},'

        nodes, records = exported.model.graph.node, self.eager.records
        peers = [other for other, record in enumerate(records) if line_of(record) == line_of(records[number])]
        # The dynamo exporter notes each node's source lines. Failing that, scatter nodes keep the order of the calls.
        found = [
            node for node in nodes if any(line_of(records[number]) in entry.value for entry in node.metadata_props)
        ]
        if not found:
            found, peers = [node for node in nodes if node.op_type in SCATTER_BUILDERS], list(range(len(records)))
        share, uneven = divmod(len(found), len(peers))
        start = peers.index(number) * share
        return [node.name for node in (found if uneven else found[start : start + share])]
