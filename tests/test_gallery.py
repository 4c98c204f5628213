import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.version import Version

import scatterlab as sl
from scatterlab.gallery.entries import Entry, gallery, table_line
from scatterlab.releases.index import releases_of
from scatterlab.releases.packages import Release

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "gallery.md").read_text(encoding="utf-8")
LINES = [line for line in PAGE.splitlines() if line.startswith("| ") and "https://" in line]
FIXED = [entry for entry in gallery() if entry.fixed_in]


def test_the_page_names_the_tested_versions():
    # The table's releases are older ones, and each of its lines is compared with its entry below.
    prose = "\n".join(line for line in PAGE.splitlines() if line not in LINES)
    documented = re.findall(r"(\w+) (\d+\.\d+\.\d+)", prose)
    assert {name for name, _ in documented} == {"torch", "onnxscript", "onnx", "onnxruntime", "openvino"}
    assert {f"{name}=={version}" for name, version in documented} <= set((ROOT / "constraints.txt").read_text().split())


def test_there_are_twenty_distinct_reports_and_the_page_lists_each():
    entries = gallery()
    assert len({entry.link for entry in entries}) == len({entry.title for entry in entries}) == len(entries) >= 20
    assert all(re.fullmatch(r"https://github\.com/[\w-]+/[\w-]+/(issues|pull)/\d+", entry.link) for entry in entries)
    assert [re.search(r"\((https://.*?)\)", line)[1] for line in LINES] == [entry.link for entry in entries]


def test_listing_loads_no_runtime_and_starts_no_process():
    code = (
        "import subprocess, sys\n"
        "subprocess.Popen = None\n"
        "from scatterlab.gallery.entries import gallery\n"
        "assert gallery() and not {'torch', 'onnx', 'onnxruntime'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.upstream
def test_a_verdict_follows_the_case_and_the_route():
    def verdict(index, exporter):
        return Entry("", "", "", lambda: sl.index_add([0.0, 0.0], 0, index, [1, 2]), exporter=exporter).check().verdict

    assert verdict([1, 1], "torchscript") == "wrong"
    assert verdict([0, 1], "torchscript") == verdict([1, 1], "scatterlab") == "match"


def case(entry):
    still_fails = any(f"({entry.link})" in line and not line.endswith("| match |") for line in LINES)
    marks = [pytest.mark.upstream(update="its verdict in docs/gallery.md")] if still_fails else []
    return pytest.param(entry, marks=marks, id="-".join(entry.link.split("/")[-3::2]))


@pytest.mark.parametrize("entry", [case(entry) for entry in gallery() if entry.repeats == 1])
@pytest.mark.sampled(5)
def test_each_case_is_valid_and_gives_the_documented_verdict(entry):
    row = entry.check()
    if row.verdict == "unavailable" and entry.provider == "openvino":
        pytest.skip("needs the openvino package")
    assert (row.exporter, row.opset, row.provider) == (entry.exporter, entry.opset, entry.provider)
    assert row.verdict not in ("invalid", "unavailable"), row.detail
    assert table_line(entry, row) in LINES, row.detail


@pytest.mark.parametrize("entry", [case(entry) for entry in gallery() if entry.repeats > 1])
def test_each_race_shows_on_several_threads_and_not_on_one(entry):
    def check(threads):
        return replace(entry, provider=sl.Provider(entry.provider, threads=threads)).check()

    assert check(threads=1).verdict == "match"
    # On a busy machine a race can hide from one check, but not from fifty.
    for _ in range(50):
        row = check(threads=4)
        if row.verdict != "match":
            break
    assert table_line(entry, row).replace(" (threads=4)", "") in LINES, row.detail
    assert row.experiments["one thread"] == "match"


def test_each_entry_that_matches_names_the_release_that_failed_and_the_one_that_fixed_it():
    matching = {entry.link for entry, line in zip(gallery(), LINES, strict=True) if line.endswith("| match |")}
    assert {entry.link for entry in FIXED} == matching
    assert [entry.link for entry in gallery() if entry.failed_on] == [entry.link for entry in FIXED]
    for entry in FIXED:
        assert entry.failed_on.package == entry.fixed_in.package
        assert Version(entry.failed_on.version) < Version(entry.fixed_in.version)
        assert entry.failed_as in ("wrong", "crash") or (entry.failed_as in ("error", "unsupported") and entry.symptom)


def test_the_html_names_the_releases_where_there_are_any():
    plain = Entry("a < b", "https://example.com", "It broke.", list)
    assert plain._repr_html_() == '<p><a href="https://example.com">a &lt; b</a>: It broke.</p>'
    fixed = replace(
        plain,
        failed_on=Release("onnxscript", "0.2.2"),
        fixed_in=Release("onnxscript", "0.2.3"),
        alongside=Release("torch", "2.6.0"),
    )
    assert fixed._repr_html_().endswith(
        "It broke. It fails on onnxscript 0.2.2 with torch 2.6.0. It is fixed in onnxscript 0.2.3.</p>"
    )


def test_a_release_that_the_route_does_not_use_is_refused():
    with pytest.raises(sl.ScatterError, match="openvino plays no part"):
        gallery()[-1].check(Release("openvino", "2024.6"))


@pytest.mark.releases
@pytest.mark.parametrize("entry", [case(entry) for entry in FIXED if entry.fixed_in.package in ("onnx", "onnxruntime")])
def test_a_runtimes_case_fails_on_one_release_and_matches_on_the_next(entry):
    before, after = entry.check(entry.failed_on), entry.check(entry.fixed_in)
    assert (before.release, after.release) == (entry.failed_on.version, entry.fixed_in.version)
    assert entry.shows_fault(before), before.detail
    assert after.verdict == "match", after.detail
    assert not entry.shows_fault(after) and not replace(entry, symptom="another error").shows_fault(before)
    releases = releases_of(entry.fixed_in.package)
    assert releases.index(after.release) == releases.index(before.release) + 1
