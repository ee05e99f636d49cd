"""A lesson as a row of small pieces of HTML, from which its handout and its slides are made."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from html import escape, unescape
from pathlib import Path
from urllib.parse import quote, unquote

from bs4 import BeautifulSoup
from nbconvert.filters import strip_ansi
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbformat import NotebookNode

from labsupport.checking.course import CHECKED, Course
from labsupport.classroom.cells import answer_cells, digest
from labsupport.classroom.pages import render
from labsupport.display.verdict import code_card

ANSWER = re.compile(r"<details><summary>The answer</summary>(.*?)</details>", re.DOTALL)
CHUNK = 20  # lines of code or of output, after which a slide may end


@dataclass(frozen=True)
class Block:
    html: str
    kind: str  # "heading", "prose", "picture", "code", "output", "question" or "answer"
    gives_away: str = ""  # the prediction or the exercise whose answer it shows
    slide: str = ""  # the slide type that the author has chosen for its cell


class Reader:
    def __init__(self, course: Course, folder: Path) -> None:
        self.course, self.folder = course, folder
        self.linked: dict[str, bytes | str] = {}  # the files that links lead to, by their new names

    def blocks(self, lesson: NotebookNode, run: NotebookNode) -> list[Block]:
        """The text of `lesson`, with the outputs of `run`."""
        solutions = {
            f"def {(name := self.course.exercise(id).reference.__name__)}(": f"The exercise {name}"
            for id, _ in answer_cells(lesson)
        }
        found: list[Block] = []
        questions, unanswered, unexplained = 0, "", ""
        for cell, done in zip(lesson.cells, run.cells, strict=True):
            first = len(found)
            if cell.cell_type == "markdown":
                for block in self._prose(cell):
                    unexplained = "" if block.kind == "heading" else unexplained
                    found.append(replace(block, gives_away=unexplained))
                    unexplained = unexplained if block.kind == "picture" else ""
            elif cell.cell_type == "code":
                outputs = [] if CHECKED.search(cell.source) else done.outputs
                if not re.fullmatch(r"lab\.(predict|exercise)\(.*\)", cell.source.strip()):
                    found += [Block(html, "code") for html in _chunks(code_card(cell.source).html)]
                unexplained, unanswered = (unanswered, "") if outputs else ("", unanswered)
                for output in outputs:
                    html = self._output(output)
                    if answer := ANSWER.search(html):
                        unanswered = f"Prediction {(questions := questions + 1)}"
                        question = ANSWER.sub("", html).replace("Predict.", f"{unanswered}.", 1)
                        found += [
                            Block(question, "question"),
                            Block(answer[1], "answer", unanswered),
                        ]
                        continue
                    text = output.get("data", {}).get("text/plain", "")
                    solves = next((what for sign, what in solutions.items() if sign in text), "")
                    found += [
                        Block(part, "output", solves or unexplained) for part in _chunks(html)
                    ]
            slide = cell.metadata.get("slideshow", {}).get("slide_type", "")
            last = len(found) if slide in ("skip", "notes") else first + 1
            found[first:last] = [replace(block, slide=slide) for block in found[first:last]]
        return found

    def _prose(self, cell: NotebookNode) -> Iterator[Block]:
        html = self._markdown(cell.source, self.folder, cell.get("attachments", {}))
        for part in BeautifulSoup(html, "html.parser").children:
            if text := str(part).strip():
                is_a_heading, is_a_picture = re.match(r"<h\d", text), text.startswith("<p><img")
                yield Block(
                    text, "heading" if is_a_heading else "picture" if is_a_picture else "prose"
                )

    def _markdown(self, text: str, folder: Path, attachments: dict) -> str:
        renderer = IPythonRenderer(
            escape=False,
            embed_images=True,
            exclude_anchor_links=True,
            path=str(folder),
            attachments=attachments,
        )
        return self._relinked(MarkdownWithMath(renderer=renderer).render(text), folder)

    def _relinked(self, html: str, folder: Path) -> str:
        """Lead to the other lessons' pages, and to copies of any other files."""

        def link(found: re.Match[str]) -> str:
            target = (folder / unquote(unescape(found[1]))).resolve()
            if target in self.course.notebooks:
                pages = "" if folder == self.folder else "../handouts/"
                return f'<a href="{pages}{quote(target.stem)}.html{found[2]}"'
            if not target.is_file():  # such as a lesson that this course leaves out
                return "<a"
            name = f"linked/{digest(str(target))}-{re.sub(r'[.]md$', '.html', target.name)}"
            if name not in self.linked:
                self.linked[name] = content = target.read_bytes()
                if target.suffix == ".md":
                    page = Block(
                        self._markdown(content.decode(errors="replace"), target.parent, {}), "prose"
                    )
                    self.linked[name] = render("handout.html", title=target.stem, front=[page])
            return f'<a href="../{quote(name)}{found[2]}"'

        return re.sub(r'<a href="([^":#]+)(#[^"]*|)"', link, html)

    def _output(self, output: NotebookNode) -> str:
        forms = output.get("data", {})
        if "text/html" in forms:
            return self._relinked(forms["text/html"], self.folder)
        if "text/markdown" in forms:
            return self._markdown(forms["text/markdown"], self.folder, {})
        for kind in ("image/png", "image/jpeg"):
            if kind in forms:
                alt = escape(
                    output.metadata.get(kind, {}).get("alt") or forms.get("text/plain", "")
                )
                return f'<img alt="{alt}" src="data:{kind};base64,{forms[kind].strip()}">'
        text = (
            output.get("text") or forms.get("text/plain") or "\n".join(output.get("traceback", []))
        )
        return forms.get("image/svg+xml") or f"<pre>{escape(strip_ansi(text).rstrip())}</pre>"


def _chunks(html: str) -> list[str]:
    """Cut a long listing at its line ends. Pygments closes its tags on each line."""
    if (
        not (
            found := re.fullmatch(
                r"((?:<div[^>]*>)*<pre[^>]*>)(.*?)\n?(</pre>(?:\s*</div>)*)\s*", html, re.DOTALL
            )
        )
        or "<pre" in found[2]
    ):
        return [html]
    lines = found[2].split("\n")
    size = -(-len(lines) // -(-len(lines) // CHUNK))
    return [
        found[1] + "\n" + "\n".join(lines[n : n + size]) + "\n" + found[3]
        for n in range(0, len(lines), size)
    ]


def with_answers_at_the_back(blocks: list[Block]) -> tuple[list[Block], dict[str, list[Block]]]:
    """Each run of pieces that give an answer away is replaced by a pointer."""
    front: list[Block] = []
    back: dict[str, list[Block]] = {}
    for block in blocks:
        if not block.gives_away:
            front.append(block)
            continue
        back.setdefault(block.gives_away, []).append(block)
        pointer = Block(
            f"See “{escape(block.gives_away)}” among the answers at the back.", "pointer"
        )
        if block.kind != "answer" and front[-1:] != [pointer]:
            front.append(pointer)
    return front, back
