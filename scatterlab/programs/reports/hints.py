"""When a report cannot run, say what is true of it and what to add."""

from __future__ import annotations

import ast
import builtins
import re

from scatterlab.programs.reports.known_messages import recognise
from scatterlab.programs.reports.pasted import Script

_GIVEN = {"torch", "nn", "F", "np", "onnx", "display", "__file__", *dir(builtins)}
_INDEX_NAME = re.compile(r"(?i)ind|idx|^[ijk]$|ids?$|rows?$|col|pos|label|batch")
_MAX_MESSAGES = 3


def for_text(text: str, cause: str) -> list[str]:
    """For a report with no code that can be read, such as a log."""
    known = [message.describe() for message in recognise(text)[:_MAX_MESSAGES]]
    has_slip = "indent" in cause and not cause.startswith("There is no")
    return ["There is no code here to run.", *known] if known and not has_slip else [cause, *known]


def for_script(text: str, script: Script, obstacle: str | None, unrun: list[int], untested: list[str]) -> list[str]:
    """For code that gave nothing to judge. `obstacle` is what stopped it, if anything did."""
    tree, sentences = ast.parse(script.code), list(dict.fromkeys([*script.skipped, *filter(None, [obstacle])]))
    if slipped := _slipped_forward(tree, script):
        return [*sentences, slipped]
    if obstacle and "NameError" in obstacle and not script.skipped and (missing := _missing_names(tree)):
        sentences.append(
            f"The code is a fragment: nothing defines {', '.join(missing)}. Fill in lines like these above it:"
        )
        sentences += [f"    {_example_line(name, text, tree)}" for name in missing]
        if re.search("ScatterND|ScatterElements", text):
            sentences.append("If you have the exported model, `scatterlab rewrite` can replace its scatters.")
    elif not obstacle and unrun and not untested:
        sentences += _never_called(tree, script, unrun[0], text)
    elif not obstacle:
        sentences += untested or ["The code ran, but it has no scatter and exports no model."]
    return sentences + [message.describe() for message in recognise("\n".join([*sentences, text]))[:_MAX_MESSAGES]]


def from_elsewhere(text: str, reached: set[str]) -> list[str]:
    """A report's log may come from "openvino" or "cuda", although its code never reached for that here."""
    return [
        f"The report's {message.project} message is not tested here. {message.cause} {message.fix}"
        for message in recognise(text)
        if message.project == "TensorRT"
        or (message.project == "OpenVINO" and "openvino" not in reached)
        or ("cuda" in message.name and "cuda" not in reached)
    ]


def _missing_names(tree: ast.Module) -> list[str]:
    bound, used = set(_GIVEN), []
    for node in ast.walk(tree):
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            node.target.ctx = ast.Load()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            used.append(node)
        elif isinstance(node, ast.Name | ast.arg | ast.FunctionDef | ast.ClassDef | ast.alias | ast.ExceptHandler):
            names = (getattr(node, field, None) for field in ("id", "arg", "asname", "name"))
            bound.add(str(next(filter(None, names), "")).partition(".")[0])
    used.sort(key=lambda node: (node.lineno, node.col_offset))
    return list(dict.fromkeys(node.id for node in used if node.id not in bound))


def _slipped_forward(tree: ast.Module, script: Script) -> str | None:
    """A `forward` that is indented too little or too much is still valid Python."""
    methods = [each for node in ast.walk(tree) if isinstance(node, ast.ClassDef) for each in node.body]
    for node in ast.walk(tree) if methods else ():
        if not isinstance(node, ast.FunctionDef) or node.name != "forward" or node in methods:
            continue
        if [each.arg for each in node.args.args[:1]] == ["self"]:
            return f"The forward at {script.place(node.lineno)} is no method of its class. Check its indentation."
    return None


def _is_index(name: str, tree: ast.Module) -> bool:
    """By where the code uses it, and otherwise by its name."""
    used: list[ast.expr] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript):
            used += node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        elif isinstance(node, ast.Call) and re.search(
            r"(?<!torch)\.(scatter|index_(?!put))\w*$", ast.unparse(node.func)
        ):
            used += node.args[1:2]
    return name in map(ast.unparse, used) or bool(_INDEX_NAME.search(name))


def _example_line(name: str, text: str, tree: ast.Module) -> str:
    """A line that defines this name, with its shape if the report's words give one."""
    stated = re.search(rf"\b{re.escape(name)}\b`?[^\n(\[`=.]{{1,40}}[(\[](\d+(?:, ?\d+)*),?[)\]]", text)
    shape = stated[1] if stated else "..."
    if name == "self":
        return "self = ...  # the module that these lines are from"
    made = f"torch.zeros({shape}, dtype=torch.long)" if _is_index(name, tree) else f"torch.randn({shape})"
    made = f"torch.rand({shape}) > 0.5" if "mask" in name else made
    return f"{name} = {made}" + ("" if stated else "  # give its shape")


def _never_called(tree: ast.Module, script: Script, line: int, text: str) -> list[str]:
    owner = next(node for node in tree.body if node.lineno <= line <= (node.end_lineno or 0))
    if not isinstance(owner, ast.ClassDef | ast.FunctionDef):
        return [f"The code ran, but never reached the scatter at {script.place(line)}."]

    def parameters(function: ast.FunctionDef | None) -> list[str]:
        required = function.args.args[: len(function.args.args) - len(function.args.defaults)] if function else []
        return [each.arg for each in required if each.arg != "self"]

    if isinstance(owner, ast.FunctionDef):
        inputs = parameters(owner)
        calling = [f"{owner.name}({', '.join(inputs)})"]
    else:
        methods = {node.name: node for node in owner.body if isinstance(node, ast.FunctionDef)}
        inputs, settings = parameters(methods.get("forward")), parameters(methods.get("__init__"))
        example = f"({', '.join(inputs)}{',' if len(inputs) == 1 else ''})"
        calling = [f"{name} = ..." for name in settings]
        calling.append(f'torch.onnx.export({owner.name}({", ".join(settings)}).eval(), {example}, "model.onnx")')
    opening = f"{owner.name} has a scatter at {script.place(line)}, but is never called. Add lines like these:"
    return [opening, *(f"    {each}" for each in (*(_example_line(name, text, tree) for name in inputs), *calling))]
