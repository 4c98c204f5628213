"""Calls: the operations, their rules, their traces and the file format."""

# Importing an operation's module enters it in the table that Call reads.
from scatterlab.calls.operations import along, elementwise, indexed, masked, onnx_nodes, views  # noqa: F401
