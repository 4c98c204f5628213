"""Keep what a script's names meant at one moment, since its model is run again after the script has ended."""

from __future__ import annotations

import ast
import contextlib
import inspect
import symtable
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch

from scatterlab.programs.torch_models import older_torch
from scatterlab.programs.torch_models.copying import modules_of
from scatterlab.programs.torch_models.recording import storage_of

#: These hold weights, and nothing happens when one is deleted.
_MODELS = (
    *(torch.nn.Module, torch.optim.Optimizer, older_torch.EXPORTED_PROGRAM, older_torch.ONNX_PROGRAM),
    *(onnx.ModelProto, onnxruntime.InferenceSession),
)


def read_in_functions(code: str) -> set[str]:
    """The names that the script's functions take from outside, as variables or as the defaults of their parameters."""
    read, tables = set[str](), list[symtable.SymbolTable]()
    for statement in ast.parse(code).body:
        # Each statement is compiled alone, and one that does not compile never runs.
        with contextlib.suppress(SyntaxError):
            tables += symtable.symtable(ast.unparse(statement), "script", "exec").get_children()
        for parameters in (node for node in ast.walk(statement) if isinstance(node, ast.arguments)):
            read |= {node.id for node in ast.walk(parameters) if isinstance(node, ast.Name)}
    for table in tables:
        read |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() or symbol.is_free()}
        tables += table.get_children()
    return read


def forget_unread_models(names: dict[str, Any], read: set[str]) -> None:
    """Delete the models and state dicts that no function of the script can reach by name."""
    if not read.isdisjoint(("globals", "eval", "exec")):
        return
    for name in names.keys() - read:
        value = names[name]
        is_state_dict = isinstance(value, dict) and value and all(map(torch.is_tensor, value.values()))
        if is_state_dict or isinstance(value, _MODELS):
            del names[name]


class Scope:
    """Objects are put back as they were in place, so that all who share one still do."""

    def __init__(self, names: dict[str, Any], read: set[str], model: Any) -> None:
        self._names = names
        self._values = {name: names[name] for name in read & names.keys()}
        self._cells = [(cell, cell.cell_contents) for cell in _cells_of(model)]
        #: Each container, array and tensor's memory that those values lead to, with a copy of its contents.
        self._contents: list[tuple[Any, Any]] = []
        # The model's own modules are copied whole elsewhere.
        self._seen = {id(module) for module in modules_of(model)}
        self.byte_count = 0
        for value in (*self._values.values(), *(value for _, value in self._cells)):
            self._keep(value)
        self._default_dtype = torch.get_default_dtype()
        self._autocasts = older_torch.autocasts()

    def _keep(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        if type(value) in (torch.Tensor, torch.nn.Parameter) and not value.is_meta:
            self._keep(storage_of(value))
        elif isinstance(value, torch.UntypedStorage):
            self._contents.append((value, value.clone()))
            self.byte_count += value.nbytes()
        elif isinstance(value, np.ndarray) and value.flags.writeable:
            self._contents.append((value, value.copy()))
            self.byte_count += value.nbytes
        elif isinstance(value, list | dict | set | tuple) and value is not self._names:
            if not isinstance(value, tuple):
                self._contents.append((value, dict(value) if isinstance(value, dict) else list(value)))
            for member in value.values() if isinstance(value, dict) else value:
                self._keep(member)
        elif isinstance(value, torch.nn.Module | types.SimpleNamespace) or type(value).__module__ == "__main__":
            self._keep(getattr(value, "__dict__", None))

    def keeps(self, tensor: torch.Tensor) -> bool:
        """Whether the script's functions can reach this tensor, or another that shares its memory."""
        return id(storage_of(tensor)) in self._seen

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        self._names.update(self._values)
        for cell, value in self._cells:
            cell.cell_contents = value
        for holder, contents in self._contents:
            _put_back(holder, contents)
        with contextlib.ExitStack() as stack:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(self._default_dtype)
            for device, dtype in self._autocasts:
                stack.enter_context(torch.autocast(device, dtype))
            yield


def _put_back(holder: Any, contents: Any) -> None:
    if isinstance(holder, torch.UntypedStorage):
        if holder.nbytes() != contents.nbytes():
            holder.resize_(contents.nbytes())
        holder.copy_(contents)
    elif isinstance(holder, np.ndarray):
        holder[...] = contents.reshape(holder.shape)
    elif isinstance(holder, list):
        holder[:] = contents
    else:
        holder.clear()
        holder.update(contents)


def _cells_of(model: Any) -> list[types.CellType]:
    """The variables that the model's code shares with a function around it."""
    members = [
        model,
        *(member for module in modules_of(model) for part in module.modules() for member in vars(type(part)).values()),
    ]
    cells = {id(cell): cell for member in members if inspect.isfunction(member) for cell in member.__closure__ or ()}
    return [cell for cell in cells.values() if _is_set(cell)]


def _is_set(cell: types.CellType) -> bool:
    try:
        return cell.cell_contents is not cell
    except ValueError:
        return False
