import doctest
import inspect

import numpy as np
import pytest

import scatterlab as sl

PUBLIC = {name: getattr(sl, name) for name in sl.__all__ if callable(getattr(sl, name))} | {
    "mark": sl.teaching.mark,
    **{name: getattr(sl.teaching, name) for name in ("practice", "progress", "class_results")},
    "Race": sl.teaching.Race,
    "Sweep": sl.timing.Sweep,
    "gallery": sl.gallery.gallery,
}


@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if inspect.isfunction(value)])
def test_a_public_function_documents_each_parameter_and_has_an_example(name):
    text = inspect.getdoc(PUBLIC[name])
    assert [each for each in inspect.signature(PUBLIC[name]).parameters if f"\n    {each}: " not in text] == []
    assert ">>> " in text


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if ">>> " in inspect.getdoc(value)])
@pytest.mark.sampled(6)
def test_each_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for test in doctest.DocTestFinder().find(PUBLIC[name], name, globs={"sl": sl, "np": np}):
        assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test).failed == 0
