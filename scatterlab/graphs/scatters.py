"""Find a model's scatter nodes, and read their attributes."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from scatterlab.graphs.protos import SCATTER_BUILDERS
from scatterlab.graphs.scopes import all_nodes


def is_scatter(node: ir.Node) -> bool:
    return node.op_type in SCATTER_BUILDERS and not node.domain


def scatters_in(model: ir.Model) -> list[ir.Node]:
    """In branches, loops and functions too."""
    return list(filter(is_scatter, all_nodes(model)))


def attributes_of(node: ir.Node) -> dict[str, Any]:
    """Without those that only refer to an attribute of the function around the node."""
    return {name: attribute.value for name, attribute in node.attributes.items() if not attribute.is_ref()}


def combine_of(node: ir.Node) -> str:
    """The node's reduction, under the name that Writes and the lowerings have for it."""
    reduction = attributes_of(node).get("reduction", "none")
    return "replace" if reduction == "none" else reduction
