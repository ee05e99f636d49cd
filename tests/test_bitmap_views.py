import ipywidgets

from labsupport.views import bitmaps


def test_a_click_on_the_calendar_flips_that_day(monkeypatch):
    bits = {0, 365}

    def flip(offset):
        bits.symmetric_difference_update({offset})
        return f"flipped {offset}"

    shown = []
    monkeypatch.setattr(
        bitmaps, "show_live", lambda card, widget: shown.extend([card, *widget.children])
    )
    bitmaps.calendar(2024, lambda: bits, flip)
    card, grid, panel = shown
    assert card.text.splitlines()[-1].split() == ["Dec", "335", "·" * 30 + "1"]
    assert sum(isinstance(cell, ipywidgets.Button) for cell in grid.children) == 366

    leap_day = grid.children[2 * 32 + 29]
    leap_day.click()
    assert bits == {0, 59, 365} and leap_day.description == "1" and "flipped 59" in panel.value


def test_retention_is_a_share_of_each_cohort_even_an_empty_one():
    lines = bitmaps.retention({1: [8, 4, 2], 2: [0, 0], 3: [5]}).text.splitlines()[1:]
    assert [line.split() for line in lines] == [
        ["Jan", "8", "50%", "25%"],
        ["Feb", "0", "0%"],
        ["Mar", "5"],
    ]
