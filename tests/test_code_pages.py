"""On Windows, output that is piped is in a code page that has no ✅. Here a variable makes it so."""

import os
import subprocess
import sys

import pytest

import scatterlab as sl

NARROW = os.environ | {"PYTHONIOENCODING": "cp1252", "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}


@pytest.mark.wide
def test_a_script_may_print_any_character(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys\nx = torch.zeros(2)\nx[[1]] = 5\nprint('✅'); sys.__stdout__.write('✅')", "utf-8"
    )
    command = [sys.executable, "-m", "scatterlab", "check", "script.py", "--exporter", "scatterlab", "--strict"]
    done = subprocess.run(command, cwd=tmp_path, env=NARROW, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.upstream
@pytest.mark.wide
def test_a_standalone_script_shows_its_bug_and_not_an_encoding_error(tmp_path):
    call = sl.scatter_reduce([0.0, 0.0], 0, [0, 0], [2, 4], "mean", include_self=False)
    (tmp_path / "script.py").write_text(sl.compare(call, exporters=["dynamo"], providers=["cpu"]).script(), "utf-8")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=NARROW, capture_output=True)
    assert b"AssertionError" in done.stderr and b"UnicodeEncodeError" not in done.stderr
