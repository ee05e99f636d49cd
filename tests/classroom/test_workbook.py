import pytest

from labsupport import LabError
from labsupport.checking.course import INSTALLED
from labsupport.classroom import workbook
from labsupport.classroom.cells import course_notebooks, read


def test_the_copy_has_no_outputs_and_is_only_ever_completed(tmp_path):
    first, second, *_ = added = workbook.complete(tmp_path)
    assert len(added) == len(course_notebooks())
    assert not any(cell.get("outputs") for cell in read(first).cells)
    first.write_text("my work")
    second.unlink()
    assert workbook.complete(tmp_path) == [second]
    assert first.read_text() == "my work"


def test_each_reset_keeps_its_own_backup(cli, tmp_path):
    workbook.complete(tmp_path / "my-course")
    mine = tmp_path / "my-course/04_races_and_transactions.ipynb"
    for name in ["4", "04", "races", mine.name]:
        mine.write_text(name)
        assert cli("reset", name).returncode == 0
        assert read(mine).cells
    kept = [path.read_text() for path in sorted((mine.parent / "backups").iterdir())]
    assert kept == ["4", "04", "races", mine.name]


def test_a_reset_that_cannot_be_done_says_why(cli):
    assert "'99' does not name one lesson" in cli("reset", "99").output
    assert "labsupport start" in cli("reset", "4").output
    with pytest.raises(LabError, match="not a learner's copy"):
        workbook.reset("4", INSTALLED)


def test_doctor_names_the_back_end(cli, backend):
    done = cli("doctor")
    assert done.returncode == 0 and f"Back end: {backend}" in done.output


def test_doctor_fails_on_a_wrong_setting(cli, monkeypatch):
    monkeypatch.setenv("LABSUPPORT_BACKEND", "docker")
    done = cli("doctor")
    assert done.returncode == 1 and "LABSUPPORT_BACKEND is 'docker'" in done.output
