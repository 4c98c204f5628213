import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[1]
TESTS = """
import pytest

@pytest.mark.upstream
def test_fixed():
    assert "match" == "wrong"

@pytest.mark.upstream(update="docs/page.md")
def test_no_longer_raises():
    with pytest.raises(ValueError):
        pass

@pytest.mark.upstream
def test_still_there():
    pass

def test_our_own():
    assert False
"""


def test_the_two_halves_together_hold_each_test_once(tmp_path):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers =\n  wide\n  sampled\n  releases")
    sample = "import pytest\n@pytest.mark.sampled(2)\n@pytest.mark.parametrize('n', range(6))\ndef test_many(n): pass\n"
    (tmp_path / "test_sample.py").write_text(sample + "@pytest.mark.releases\ndef test_old(): pass\n")

    def collected(marks):
        command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", marks]
        environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
        printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
        return [line.partition("::test_")[2] for line in printed.splitlines() if "::" in line]

    assert collected("not wide") == ["many[0]", "many[3]"]
    assert collected("wide") == ["many[1]", "many[2]", "many[4]", "many[5]", "old"]


def test_only_a_failing_upstream_test_says_that_the_bug_may_be_fixed(tmp_path):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = upstream")
    (tmp_path / "test_sample.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "--junitxml=results.xml"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    printed = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    assert "3 failed, 1 passed" in printed and "the installed release may have fixed" in printed
    cases = ElementTree.parse(tmp_path / "results.xml").iter("testcase")
    failures = {case.get("name"): case.findtext("failure") for case in cases}
    assert "'match' == 'wrong'" in failures["test_fixed"] and "If so, update this test" in failures["test_fixed"]
    assert "If so, update docs/page.md." in failures["test_no_longer_raises"]
    assert failures["test_still_there"] is None and "may have fixed" not in failures["test_our_own"]
