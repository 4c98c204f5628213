"""Move a live torch model from the user's process into a worker.

torch's exporters rewind the random generators, swap warning filters and print from C++, so they must not run beside
the user's own code. The bytes go only from this process to its own child, and are never stored or read from a file.
A large model's parameters are not among them: the worker opens the file of plain numbers that already holds those.
"""

from __future__ import annotations

import io
import marshal
import os
import sys
import sysconfig
import threading
import types
from typing import Any

import cloudpickle
import torch

from scatterlab.errors import UnavailableError
from scatterlab.programs.torch_models.parameter_files import open_parameter, places

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
# cloudpickle keeps one list of the modules whose code it sends.
_PACKING = threading.Lock()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.jit.ScriptModule):
            torch.jit.save(value, file := io.BytesIO())
            return torch.jit.load, (io.BytesIO(file.getvalue()),)
        if isinstance(value, torch.nn.Parameter) and value in places:
            return open_parameter, (places[value],)
        if isinstance(value, types.CodeType):
            # cloudpickle would drop the name of its file, by which a scatter is known in both processes.
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _is_own(name: str, module: Any) -> bool:
    """Whether this is the user's own Python file, and not an installed one."""
    names = vars(module) if isinstance(module, types.ModuleType) else {}
    file = str(names.get("__file__"))
    is_installed = (
        file.startswith(_STANDARD_LIBRARY) or "-packages" in file or name.startswith(("scatterlab", "torch."))
    )
    return names.get("__name__") == name and file.endswith(".py") and not is_installed


def pack(model: Any) -> dict[str, Any]:
    """Installed code goes by name. The user's own goes whole, so that the worker does not run their files again."""
    pickle_module, file = types.ModuleType("cloudpickle"), io.BytesIO()
    vars(pickle_module)["Pickler"] = _Pickler
    with _PACKING:
        registered = cloudpickle.list_registry_pickle_by_value()
        own = [module for name, module in list(sys.modules.items()) if _is_own(name, module) and name not in registered]
        try:
            for module in own:
                cloudpickle.register_pickle_by_value(module)
            torch.save(model, file, pickle_module=pickle_module)
        except Exception as error:
            raise UnavailableError(f"{type(error).__name__}: {error}") from None
        finally:
            for module in own:
                cloudpickle.unregister_pickle_by_value(module)
    return {"content": file.getvalue(), "search_path": [os.path.abspath(entry) for entry in sys.path]}


def unpack(content: bytes, search_path: list[str]) -> Any:
    """In the worker. The model is run once, since it may need an operator that only the user's process defines."""
    sys.path += [entry for entry in search_path if entry not in sys.path]
    try:
        model = torch.load(io.BytesIO(content), weights_only=False)
        model.record()
    except Exception as error:
        raise UnavailableError(f"{type(error).__name__}: {error}") from None
    return model
