"""Answers outlive their widget, and add up to a learner's progress and a class's results."""

import json
import shutil
from pathlib import Path

import pytest

import scatterlab as sl
from scatterlab.teaching import class_results, progress, records
from scatterlab.widgets import Exercise

AUGMENTED = sl.setitem([10, 20], [0, 0], [1, 2], "+=")
ADDING = sl.scatter_add([10.0, 0], 0, [0, 0], [1, 2])
SAVED = Path(__file__).with_name("progress-version-1.json")


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("JPY_SESSION_NAME", str(tmp_path / "3-collisions.ipynb"))
    return tmp_path / records.FILE_NAME


def answer(call, file, *texts):
    exercise = Exercise(call, progress=file)
    for text in texts:
        exercise._on_cell("result", 0, text)
        exercise._on_check()
        exercise._on_check()
    return exercise


def on_screen(exercise):
    return exercise._shown["sheet"][0]["texts"], exercise.mark and exercise.mark.right


def test_answers_and_marks_come_back_and_are_counted(file):
    answer(AUGMENTED, file, "13", "12")
    answer(ADDING, file, "13")._on_cell("result", 1, "0.25")
    assert on_screen(answer(AUGMENTED, file)) == (["12", "20"], True)
    assert on_screen(answer(ADDING, file)) == (["13", "0.25"], None)
    mine = progress(file.parent)
    assert (mine.rows, mine.misconceptions) == ([("3-collisions", 2, 2, 2, 1)], {"augmented": 1})


def test_a_file_of_version_1_opens(file):
    shutil.copy(SAVED, file)
    assert on_screen(answer(AUGMENTED, file)) == (["12", "20"], True)


def test_practice_leaves_the_exercise_as_it_was(file):
    exercise = answer(AUGMENTED, file, "13")
    before = file.read_text()
    exercise._on_practise("augmented")
    exercise._on_check()
    exercise._on_return()
    assert on_screen(exercise) == (["13", "20"], False) and file.read_text() == before


@pytest.mark.parametrize(
    "damage", [b"", b"[]", b"\xff\xfe{", SAVED.read_bytes()[:90], SAVED.read_bytes().replace(b": 2,", b': "2",')]
)
def test_a_damaged_file_is_set_aside_and_costs_no_answer(file, damage):
    exercise = answer(AUGMENTED, file, "12")
    file.write_bytes(damage)
    exercise._on_only(False)
    assert "was damaged" in exercise._shown["trouble"]
    assert on_screen(answer(AUGMENTED, file))[0] == ["12", "20"]
    assert [each.read_bytes() for each in file.parent.glob("*.damaged-*")] == [damage]


def test_a_newer_file_is_left_alone(file):
    file.write_text(newer := json.dumps({"format": records.FORMAT, "version": 2}))
    assert "newer scatterlab" in answer(AUGMENTED, file, "12")._shown["trouble"]
    assert file.read_text() == newer


def test_answers_that_cannot_be_written_survive_a_rerun_and_are_written_later(tmp_path):
    file = tmp_path / "absent" / records.FILE_NAME
    assert "cannot be written" in answer(AUGMENTED, file, "12")._shown["trouble"]
    assert on_screen(answer(AUGMENTED, file)) == (["12", "20"], True)
    file.parent.mkdir()
    assert answer(ADDING, file, "13")._shown["trouble"] is None
    assert len(records.read_records(file)) == 2


def test_a_class_is_one_table(file):
    (file.parent / "learner-2").mkdir()
    answer(AUGMENTED, file.parent / "=learner-1.json", "13", "12")
    answer(AUGMENTED, file.parent / "learner-2" / file.name, "13", "14", "13")
    (file.parent / "learner-3.json").write_text("{")
    results = class_results(file.parent)
    assert results.misconceptions == {"augmented": 2}
    assert results.to_csv().splitlines() == [
        "learner,tried,right,right at once,3-collisions,most often",
        "'=learner-1,1,1,0,1,augmented (1)",
        "learner-2,1,0,0,0,augmented (2)",
        'learner-3,,,,,"learner-3.json is damaged, or is no progress file."',
    ]


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["monday/alice/{}", "monday/bob/{}"], ["alice", "bob"]),
        (["alice/scatterlab-notebooks/course/{}", "bob/course/{}", "carol/{}"], ["alice", "bob", "carol"]),
        (["monday/alice/{}", "tuesday/alice/{}"], ["monday", "tuesday"]),
        (["monday/alice/work/{}", "tuesday/bob/work/{}"], ["monday/alice", "tuesday/bob"]),
        (["alice_{}", "bob - {}", "carol.json"], ["alice", "bob", "carol"]),
        (["monday/alice/course/{}"], ["alice"]),
    ],
)
def test_a_learner_is_named_by_what_tells_the_paths_apart(tmp_path, paths, names):
    for path in paths:
        (copy := tmp_path / path.format(records.FILE_NAME)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(SAVED, copy)
    ADDING.save(tmp_path / "saved call.json")
    for given in (tmp_path, sorted(tmp_path.rglob("*.json"))):
        assert [row[0] for row in class_results(given).rows] == names


def test_two_notebooks_that_ask_the_same_keep_their_answers_apart(file, monkeypatch):
    def in_notebook(name, *texts):
        (notebook := file.with_name(f"{name}.ipynb")).touch()
        monkeypatch.setenv("JPY_SESSION_NAME", str(notebook))
        return on_screen(answer(AUGMENTED, file, *texts))

    shutil.copy(SAVED, file)
    (lesson,) = {record.lesson for record in records.read_records(file).values()}
    assert in_notebook(lesson) == (["12", "20"], True)
    assert in_notebook("quiz") == (["10", "20"], None)
    in_notebook("quiz", "13")
    assert (in_notebook(lesson), in_notebook("quiz")) == ((["12", "20"], True), (["13", "20"], False))
    file.with_name("quiz.ipynb").unlink()
    assert in_notebook("renamed quiz") == (["13", "20"], False)
