"""Find the scatters, exports and runs in a script that never ran, or that ran out of sight."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from scatterlab.calls.operation import OPERATIONS

_STEPS = re.compile(r"onnx\.export$|dynamo_export$|InferenceSession$|ReferenceEvaluator$|torch\.compile$|\.backward$")
_RUNS = re.compile(r"(?i)sess\w*\.run|\.run(_with_\w+)?\((None|\[|\w*(output|binding))")
_PROCESSES = re.compile(
    r"subprocess\.\w+|os\.(system|popen|exec\w+)|[\w.]*\b(Popen|Process|Pool|ProcessPoolExecutor|spawn)"
)
_HOUSEKEEPING = re.compile(r"install|nvidia-smi|collect_env|version|'(ls|rm|mkdir|echo)\b")
_CONTAINER = re.compile(r"[\[{]|(\w+\.)?(dict|list|defaultdict|OrderedDict|Counter)\(")


def _containers(tree: ast.AST) -> set[str]:
    """The names that are only ever given a list or a dict. A store into one of those is no scatter."""
    is_container: dict[str, bool] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                name = ast.unparse(target)
                is_container[name] = is_container.get(name, True) and bool(_CONTAINER.match(ast.unparse(node.value)))
    return {name for name in is_container if is_container[name]} | {"os.environ"}


def _is_scatter(node: ast.AST, containers: set[str]) -> bool:
    if isinstance(node, ast.Subscript):
        is_name = isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str)
        return isinstance(node.ctx, ast.Store) and not is_name and ast.unparse(node.value) not in containers
    name = ast.unparse(node.func).rpartition(".")[2].removesuffix("_") if isinstance(node, ast.Call) else ""
    return name in OPERATIONS or (name.startswith("scatter") and name != "scatterplot")


def unrun_lines(code: str, ran: set[int]) -> list[int]:
    """The lines that matter and never ran. Handlers of errors are left out, since a sound run skips them."""
    tree, lines = ast.parse(code), set()
    containers = _containers(tree)

    def visit(node: Any) -> None:
        called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        is_run = called and _RUNS.search(f"{called}({ast.unparse(node.args[0]) if node.args else ''}")
        matters = _is_scatter(node, containers) or _STEPS.search(called) or (is_run and "subprocess" not in called)
        if matters and ran.isdisjoint(range(node.lineno, node.end_lineno + 1)):
            lines.add(node.lineno)
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.ExceptHandler):
                visit(child)

    visit(tree)
    return sorted(lines)


def _full_names(tree: ast.AST) -> dict[str, str]:
    """What each imported name stands for, such as "subprocess.run" for the `run` of `from subprocess import run`."""
    names: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            names |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            names |= {alias.asname: alias.name for alias in node.names if alias.asname}
    return names


def _calls_that_start_processes(tree: ast.AST) -> Iterator[ast.Call]:
    full_names = _full_names(tree)
    definitions = (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef | ast.FunctionDef))
    defined = {node.name: node for node in definitions if node.name not in full_names}

    def is_imported_starter(callee: ast.expr) -> bool:
        first, dot, rest = ast.unparse(callee).partition(".")
        name = full_names.get(first, first) + dot + rest
        # psutil's Process only looks at a process.
        return first != "self" and name != "psutil.Process" and bool(_PROCESSES.fullmatch(name))

    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            # The script's own `Pool` may well be a layer, so its bases count and its name does not.
            own = defined.get(ast.unparse(node.func))
            if any(map(is_imported_starter, getattr(own, "bases", ()) if own else [node.func])):
                yield node


def unwatched_work(code: str) -> Iterator[tuple[int, str]]:
    """The lines that do something which cannot be watched, each with the end of a sentence about it."""
    tree = ast.parse(code)
    for call in _calls_that_start_processes(tree):
        if not _HOUSEKEEPING.search(ast.unparse(call)):
            yield call.lineno, "runs in another process is not judged"
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef) and re.search(r"\.backward\(|\bgrad\(", code):
            methods = {each.name for each in node.body if isinstance(each, ast.FunctionDef)}
            if "backward" in methods and any(ast.unparse(base).endswith("Function") for base in node.bases):
                yield node.lineno, f"defines as the gradient of {node.name} is the script's own, and is not checked"


def earlier_forms(code: str, unrun: list[int]) -> Iterator[tuple[str, int, str]]:
    """For each definition that was replaced before it ever ran: its name, its line, and a script that keeps it."""
    definitions = [node for node in ast.parse(code).body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    for number, kept in enumerate(definitions):
        later = [other for other in definitions[number + 1 :] if other.name == kept.name]
        if later and any(kept.lineno <= line <= (kept.end_lineno or 0) for line in unrun):
            lines = code.split("\n")
            for other in later:
                first, last = min(node.lineno for node in (other, *other.decorator_list)), other.end_lineno or 0
                lines[first - 1 : last] = [""] * (last - first + 1)
            yield kept.name, kept.lineno, "\n".join(lines)
