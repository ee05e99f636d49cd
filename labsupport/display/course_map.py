"""The lessons in order, with the learner's progress."""

from collections.abc import Collection, Sequence
from html import escape

from labsupport.checking.exercise import Lesson
from labsupport.display.card import Card, grid, sentence


def course_map(lessons: Sequence[Lesson], passed: Collection[str]) -> Card:
    marks = [[exercise.id in passed for exercise in lesson.exercises] for lesson in lessons]
    rows = [
        (
            lesson.notebook[:2],
            lesson.title,
            str(lesson.minutes),
            f"{''.join('○●'[mark] for mark in done)}  {sum(done)} of {len(done)}",
        )
        for lesson, done in zip(lessons, marks, strict=True)
    ]
    card = grid([["", "Lesson", "Minutes", "Exercises passed"], *rows])
    html = card.html
    for lesson in lessons:
        title = escape(lesson.title, quote=False)
        style = "color:var(--jp-content-link-color, #1976d2)"
        link = f'<a href="{lesson.notebook}.ipynb" style="{style}">{title}</a>'
        html = html.replace(f">{title}</td>", f">{link}</td>")
    total = f"You have passed {sum(map(sum, marks))} of {sum(map(len, marks))} exercises."
    return Card(card.text, html) + sentence(total)
