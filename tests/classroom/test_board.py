import re
import subprocess
import sys

import pytest
from bs4 import BeautifulSoup

from labsupport import wait_until
from labsupport.checking.course import Course
from labsupport.checking.progress import Progress
from labsupport.classroom.board import Board


@pytest.fixture
def room(tmp_path):
    room = {
        name: Progress(tmp_path / "home" / name / "my-course/.progress")
        for name in ("ana", "bo", "cy", "di")
    }
    room["ana"].record("start.sell", "failed", "one buyer", "", "old")
    room["ana"].record("start.sell", "passed", "", "", "")
    for name in ("bo", "bo", "cy"):
        shown = f"<script>GET</script>\nYour code printed:\nI am {name}"
        room[name].record("stock.take", "failed", "never <b>negative</b>", "", shown)
    room["di"].folder.mkdir(parents=True)
    (room["di"].folder / "start.sell.passed").touch()  # as format 1 leaves it
    return room


def rows(page):
    lines = BeautifulSoup(page, "html.parser").select("table > tr")
    return [[text for cell in line.find_all(True) if (text := cell.text.strip())] for line in lines]


def test_it_shows_who_is_stuck_on_what(room, tmp_path):
    page = Board([tmp_path / "home"], Course().lessons(), hide_names=False).page()
    assert rows(page) == [
        ["bo", "0", "never", "2", "✗ 2"],
        ["cy", "0", "never", "1", "✗ 1"],
        ["ana", "1", "0 min ago", "0", "✓ 2"],
        ["di", "1", "0 min ago", "0", "✓"],
    ]
    assert "2 are breaking “never &lt;b&gt;negative" in page and "&lt;script&gt;GET" in page
    assert "<script>" not in page and "one buyer" not in page


def test_it_can_hide_names(room, tmp_path):
    board = Board([progress.folder.parent for progress in room.values()], Course().lessons(), True)
    assert not re.search(r"\b(ana|bo|cy|di|home)\b", page := board.page())
    assert len(rows(page)) == 4 and rows(board.page()) == rows(page)


def test_a_half_written_or_spoilt_line_loses_no_other(room, tmp_path):
    board, log = Board([tmp_path], Course().lessons(), False), room["cy"].log
    whole = log.read_bytes()
    for content, tries in [
        (whole + whole[:30], 1),
        (whole * 2, 2),
        (whole * 2 + b"\n[1]\xff" + whole, 3),
    ]:
        log.write_bytes(content)
        assert ["cy", "0", "never", str(tries), f"✗ {tries}"] in rows(board.page())


def test_the_command_keeps_the_page_up_to_date(room, tmp_path):
    page = tmp_path / "board.html"
    with subprocess.Popen(
        [sys.executable, "-m", "labsupport", "board", "home"], cwd=tmp_path
    ) as board:
        try:
            wait_until(page.exists, 60)
            Progress(tmp_path / "home/eve/my-course/.progress").record(
                "start.sell", "passed", "", "", ""
            )
            wait_until(lambda: "<th>eve" in page.read_text(encoding="utf-8"))
        finally:
            board.terminate()
