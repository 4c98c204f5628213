"""Compile with Numba and keep the code on disk, and the few machine operations that Numba does not spell."""

from __future__ import annotations

import hashlib
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

#: Numba notices a change only in a function's own file, so every name that it caches carries this too.
_VERSION = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()


def specialised(template: Callable[..., Any], label: str = "", **constants: Any) -> Any:
    """A copy of a function with some of its globals set, under a name of its own.

    Numba files its cache by name. Where specialisations share one, two processes that compile at the same moment
    can each file their code under the other's key.
    """
    function = types.FunctionType(template.__code__, template.__globals__ | constants)
    function.__name__ = function.__qualname__ = f"{template.__name__}_{label}_{_VERSION[:8]}"
    return function


def compile_cached(decorator: Callable[..., Any], signature: Any, function: Any, **options: Any) -> Any:
    try:
        return decorator(signature, cache=True, error_model="numpy", **options)(function)
    except Exception:
        # No folder is writable, the disk is full or a cached file is damaged. A fault in the code raises again.
        return decorator(signature, error_model="numpy", **options)(function)


@intrinsic
def pointer(context: Any, address: Any, dtype: Any) -> Any:
    """An address as a pointer, which can be indexed with no checks."""
    result = numba.types.CPointer(dtype.instance_type)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(numba.int64, dtype), emit


@intrinsic
def prefetch(context: Any, array: Any, offset: Any) -> Any:
    """Start loading the cache line of `array[offset]`. It need not exist, since a prefetch never faults."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), ir.IntType(8).as_pointer())
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, flag(0), flag(3), flag(1)])
        return context.get_dummy_value()

    return numba.void(array, numba.int64), emit


@intrinsic
def call(context: Any, address: Any, values: Any) -> Any:
    """Call a C function that takes this tuple of 64-bit integers, and returns one."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        function = builder.inttoptr(arguments[0], ir.FunctionType(word, [word] * len(values)).as_pointer())
        return builder.call(function, [builder.extract_value(arguments[1], place) for place in range(len(values))])

    return numba.int64(numba.int64, numba.types.UniTuple(numba.int64, len(values))), emit
