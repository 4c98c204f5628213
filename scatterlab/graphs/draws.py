"""Give a model that draws random numbers the same draws in every run, on any runtime."""

from __future__ import annotations

import onnx_ir as ir


def is_random(node: ir.Node) -> bool:
    """Dropout draws numbers only in training mode, which is its third input."""
    return node.op_type.startswith(("Random", "Bernoulli", "Multinomial")) or (
        node.op_type == "Dropout" and len(node.inputs) > 2
    )
