"""Whatever its config file says, a server of the lab's keeps to its own folder and port."""

import pytest

from labsupport import LabError

pytestmark = pytest.mark.real


def test_it_writes_nowhere_else_and_says_so(real_lab, tmp_path, capsys):
    (theirs := tmp_path / "theirs").mkdir()
    lines = [f"dir {theirs}"] + [
        f"{name} {theirs / name}" for name in ("logfile", "pidfile", "cluster-config-file")
    ]
    server = real_lab.launch("\n".join([*lines, "appendonly yes", "cluster-enabled yes"]))
    server.client().save()
    assert list(theirs.iterdir()) == [] and server.overruled == lines
    assert capsys.readouterr().out.count("is not followed") == 4


@pytest.mark.parametrize(
    "line",
    [
        r"requirepass a\b",
        r'requirepass "a \" b"',
        "requirepass 'a b'",
        "user default on >abc +@all",
    ],
)
def test_its_client_has_the_password_that_the_file_gives(real_lab, line):
    assert real_lab.launch(line).client().ping()


def test_a_bad_line_is_named_without_the_logs_chatter(real_lab):
    with pytest.raises(LabError, match="nosuch") as caught:
        real_lab.launch("user till on >x +nosuch")
    assert "WARNING" not in str(caught.value) and ":M " not in str(caught.value)


def test_it_starts_whatever_the_locale(real_lab, monkeypatch):
    for name in ("LANG", "LC_ALL"):
        monkeypatch.setenv(name, "xx_XX.UTF-8")
    assert real_lab.launch().client().ping()
