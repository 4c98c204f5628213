import ast
import inspect
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import scatterlab as sl
from scatterlab.calls.operation import OPERATIONS
from scatterlab.cli import main

ROOT = Path(__file__).parent.parent
LAYERS = ["workers", "kernels", "calls", "providers", "exporters", "programs", "verdicts", "widgets"]


def test_a_package_imports_only_from_those_above_it():
    for rank, layer in enumerate(LAYERS):
        for path in (ROOT / "scatterlab" / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    for name in (
                        f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".") for alias in node.names
                    ):
                        assert not name.startswith(tuple(f"scatterlab.{below}" for below in LAYERS[rank + 1 :])), path


def test_the_public_names():
    functions = "capture compare export from_code hunt list_providers load run shrink translation_table upgrade"
    assert set(sl.__all__) == {
        *OPERATIONS,
        *functions.split(),
        *["Call", "Lab", "Program", "Provider", "ScatterError", "limits"],
    }
    manual = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    for name in sl.__all__:
        assert inspect.getdoc(getattr(sl, name)) and re.search(rf"\b{name}\b", manual), name
    assert sl.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def test_importing_loads_numpy_and_nothing_heavier():
    code = "import sys; before = set(sys.modules); import scatterlab as sl; sl.scatter([0.], 0, [0], 1.).result(); "
    code += "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    assert set(subprocess.check_output([sys.executable, "-c", code], text=True).split()) == {"numpy", "scatterlab"}


def test_the_headless_part_needs_no_widget_package():
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['ipywidgets', 'anywidget', 'traitlets', 'IPython', 'netron'])); "
    )
    code += "import scatterlab as sl; [getattr(sl, name) for name in sl.__all__ if name != 'Lab']; "
    code += "call = sl.scatter([0.], 0, [0], 1.); call.to_html(); print(sl.compare(call, exporters='scatterlab').rows)"
    assert "match" in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/exporters.md", "docs/reports.md"])
@pytest.mark.filterwarnings("ignore")
def test_the_python_in_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, names = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL), {}
    assert blocks
    for block in blocks:
        exec(block, names)


def test_the_readmes_command_prints_what_it_shows(capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    command, *shown = re.search(
        r"```console\n\$ (.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL
    )[1].splitlines()
    assert main(shlex.split(command)[1:]) == 1
    printed = capsys.readouterr().out
    assert [line for line in shown if line != "..." and line not in printed] == []


def test_links_in_the_manual_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(
            r"\]\((?!http|#)([^)#\s]+)[^)]*\)", re.sub(r"`[^`]*`", "", page.read_text(encoding="utf-8"))
        ):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def pins(path):
    lines = (line for line in (ROOT / path).read_text().splitlines() if line[:1].isalpha())
    return {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}


def test_binder_has_every_dependency_at_its_tested_version_for_the_cpu():
    binder, tested = pins("binder/requirements.txt"), pins("constraints.txt")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = {canonicalize_name(each.name): each for each in map(Requirement, project["dependencies"])}
    assert set(binder) == set(needed) - {"onnxruntime-gpu"}
    assert binder["torch"].endswith("+cpu")
    for name, version in binder.items():
        assert version.removesuffix("+cpu") == tested[name] and version in needed[name].specifier
    assert (ROOT / "binder/runtime.txt").read_text().strip() == f"python-{project['requires-python'].lstrip('>=')}"
    assert os.access(ROOT / "binder/postBuild", os.X_OK)


@pytest.mark.parametrize(
    ("system", "machine", "runtime"),
    [
        ("linux", "x86_64", "onnxruntime-gpu"),
        ("win32", "AMD64", "onnxruntime-gpu"),
        ("linux", "aarch64", "onnxruntime"),
        ("darwin", "arm64", "onnxruntime"),
    ],
)
def test_each_platform_gets_exactly_one_runtime(system, machine, runtime):
    dependencies = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    platform = {"sys_platform": system, "platform_machine": machine}
    assert [each.name for each in dependencies if each.marker and each.marker.evaluate(platform)] == [runtime]
