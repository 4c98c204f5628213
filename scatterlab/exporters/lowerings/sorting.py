"""Reductions for opsets whose scatters can only replace: sort the writes by cell, and combine each cell's run.

It takes O(n log n) time and O(n) memory for n writes, whatever the indices are.
"""

from __future__ import annotations

from dataclasses import replace

from scatterlab.dtypes import is_float
from scatterlab.exporters.graph import BOOL, END, INT64, Graph
from scatterlab.exporters.lowerings.targets import Route
from scatterlab.exporters.values import Body, Size, Value


def reduce_by_sorting(route: Route, start: Value, updates: Value, combine: str, name: str) -> Value:
    """`route` must use flat offsets, and the values must be of a computable dtype."""
    touched, values = combined_writes(route.graph, start, route.indices, updates, combine)
    return replace(route, indices=touched).scatter(start, values, name, "Writes each touched cell, exactly once.")


def combined_writes(graph: Graph, start: Value, index: Value, updates: Value, combine: str) -> tuple[Value, Value]:
    """The rows of `start` that a vector of indices touches, each once, and what they hold after their writes."""
    count = updates.shape[0]
    # Offsets into a vector are the user's own indices, which may be negative or int32.
    every_cell = graph.range(start.shape[0], "cells", "Counts the cells.")
    offsets = graph.gather(every_cell, index, "wrapped_offsets", "Gives each cell just one offset.")
    order = sorting_order(graph, offsets, count)
    cells = graph.gather(offsets, order, "sorted_cells", "Lists the writes' cells in that order.")
    values = graph.gather(updates, order, "sorted_updates", "Lists the writes' values in that order.")
    running = _scan(graph, cells, values, combine)

    is_last = ends_of_runs(graph, cells)
    touched = graph.node("Compress", [cells, is_last], "touched", "Keeps each cell once.", INT64, (None,), axis=0)
    why = "Keeps each cell's combined writes."
    totals = graph.node(
        "Compress", [running, is_last], "totals", why, values.dtype, (*touched.shape, *values.shape[1:]), axis=0
    )
    own = graph.gather(start, touched, "own_values", "Reads what the touched cells hold.")
    return touched, combined(graph, combine, own, totals, "Combines each cell with its writes.")


def sorting_order(graph: Graph, keys: Value, count: Size) -> Value:
    """Equal keys keep their order, as TopK promises."""
    why = "Sorting brings each cell's writes together."
    order = graph.node("TopK", [keys, graph.vector([count], "count")], "order", why, INT64, (count,), largest=0)
    order.unused_outputs = ("smallest_first",)
    return order


def ends_of_runs(graph: Graph, cells: Value) -> Value:
    """A mask of the last of each run of equal numbers, none of which is negative."""
    why = "Finds the last write to each cell."
    later = graph.slice(cells, 1, END, 1, "later_cells", why)
    following = graph.concat([later, graph.integers([-1], "no_cell")], 0, "next_cells", why)
    continues = graph.binary("Equal", cells, following, "continues", why)
    return graph.node("Not", [continues], "is_last", why, BOOL, cells.shape)


def combined(graph: Graph, combine: str, left: Value, right: Value, why: str) -> Value:
    if combine in ("add", "mul"):
        return graph.binary(combine.title(), left, right, "combined", why)
    wins = graph.binary("Greater" if combine == "max" else "Less", left, right, "wins", why)
    if is_float(left.dtype):
        reason = "A NaN wins every comparison, as in torch."
        wins = graph.binary("Or", wins, graph.is_nan(left, reason), "wins_or_nan", reason)
    return graph.where(wins, left, right, "combined", why)


def _scan(graph: Graph, cells: Value, values: Value, combine: str) -> Value:
    """A running total for each cell: every value combined with all earlier ones that go to the same cell.

    `cells` is sorted. A round combines each value with the one `reach` places before it, and then doubles `reach`.
    """
    (count,) = cells.shape
    round_number, goes_on = (
        Value("Input", name, "", dtype, ()) for name, dtype in (("round", INT64), ("goes_on", BOOL))
    )
    reach = Value("Input", "reach", "", INT64, (), in_loop=True)
    running = Value("Input", "running", "", values.dtype, values.shape, in_loop=True)

    why = "Pairs each write with the one that is `reach` places before it."
    partners = graph.binary("Sub", graph.range(count, "places", "Counts the writes."), reach, "partners", why)
    why = "A pair counts only if both writes exist and go to one cell."
    exists = graph.binary("Greater", partners, graph.scalar(-1, "before_first"), "partner_exists", why)
    same_cell = graph.binary("Equal", graph.gather(cells, partners, "partner_cells", why), cells, "same_cell", why)
    paired = graph.binary("And", exists, same_cell, "is_paired", why)
    paired = graph.unsqueeze(paired, range(1, values.ndim), "is_paired", why)
    earlier = graph.gather(running, partners, "partner_values", "Reads what each partner has gathered so far.")
    pairs = combined(graph, combine, earlier, running, "Combines each pair.")
    advanced = graph.where(paired, pairs, running, "advanced", "Leaves a write with no partner as it is.")
    doubled = graph.binary("Add", reach, reach, "doubled_reach", "The next round reaches twice as far.")
    unfinished = graph.binary("Less", doubled, graph.scalar(count, "write_count"), "unfinished", "Stops at full reach.")

    body = Body([round_number, goes_on, reach, running], [unfinished, doubled, advanced])
    inputs = [graph.scalar(64, "most_rounds"), graph.constant(True, "begin"), graph.scalar(1, "first_reach"), values]
    why = "Combines the writes to each cell, in log2(writes) rounds."
    loop = graph.node("Loop", inputs, "running_totals", why, values.dtype, values.shape, body=body)
    loop.unused_outputs = ("last_reach",)
    return loop
