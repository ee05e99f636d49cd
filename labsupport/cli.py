"""The `labsupport` command. Each subcommand imports its own work, so that all start quickly."""

import os
import sys
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from labsupport import backends
from labsupport.checking.course import INSTALLED, SOURCE, Course, home_of
from labsupport.errors import LabError

if TYPE_CHECKING:
    from labsupport.classroom.workbook import Change

MY_COURSE = Path("my-course")
RELOAD = "If a lesson is open, use File > Reload Notebook from Disk."
FOLDER = click.Path(file_okay=False, path_type=Path)
EXISTING = click.Path(exists=True, file_okay=False, path_type=Path)


def _course_folder(context: object, option: object, folder: Path | None) -> Path | None:
    """A clone of this repository will do for its folder of notebooks."""
    is_a_clone = folder and not any(folder.glob("*.ipynb")) and (folder / "notebooks").is_dir()
    return folder and (folder / "notebooks" if is_a_clone else folder).resolve()


from_option = click.option(
    "--from", "source", type=EXISTING, callback=_course_folder, help="An instructor's own course."
)
dir_option = click.option("--dir", "folder", type=FOLDER, help="Your copy of the course.")
jobs_option = click.option(
    "--jobs", type=click.IntRange(1), help="Notebooks to run at once.  [default: by the cores]"
)
timeout_option = partial(
    click.option, "--timeout", type=click.IntRange(1), show_default=True, help="Seconds for a cell."
)


class Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (LabError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Commands)
def main() -> None:
    """A Redis course in Jupyter notebooks."""


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, metavar="[DIR] [JUPYTERLAB OPTIONS]")
@from_option
@click.option(
    "--no-download", is_flag=True, envvar="LABSUPPORT_NO_DOWNLOAD", help="Never fetch a Redis."
)
@click.option("--hub", is_flag=True, help="Run as a learner's server on JupyterHub.")
def start(arguments: tuple[str, ...], source: Path | None, no_download: bool, hub: bool) -> None:
    """Make or complete your copy of the course, and open JupyterLab where you left off.

    DIR is my-course unless you name another. Lessons that you have worked in are left as they are.
    If there is no Redis here, conda-forge's is fetched into this Python's environment.
    Options such as --no-browser or --port=8899 are passed on to JupyterLab.
    """
    from labsupport.classroom.launch import open_jupyterlab
    from labsupport.classroom.workbook import Workbook

    named = bool(arguments) and not arguments[0].startswith("-")
    workbook = Workbook(folder := Path(arguments[0]) if named else _copy_here(), source)
    click.echo(f"Your copy of the course is in {folder}.")
    _tell(workbook.update(touched_too=False), folder)
    _get_a_server(may_download=not no_download)
    open_jupyterlab(folder, workbook.left_off(), list(arguments[named:]), hub)


def _get_a_server(may_download: bool) -> None:
    from labsupport.backends.fetch import fetch

    asked = os.environ.get("LABSUPPORT_BACKEND", "").strip().lower()
    if asked == "fake" or backends.url() or (binary := backends.find_binary()).path:
        return
    why = binary.note
    if may_download and sys.platform != "win32":
        click.echo("Fetching Redis from conda-forge, once. Ctrl+C or --no-download skips this.")
        why = fetch()
    click.echo(f"Lessons will run on fakeredis: {why}." if why else "Redis is ready.")


@main.command()
@dir_option
@from_option
def update(folder: Path | None, source: Path | None) -> None:
    """Bring your copy up to today's lessons. Your answers, cells and edits are carried over."""
    from labsupport.classroom.workbook import Workbook

    changes = list(Workbook(folder := _existing_copy(folder), source).update(touched_too=True))
    _tell(changes, folder)
    click.echo(RELOAD if changes else "Your lessons are up to date.")


@main.command()
@click.argument("lesson")
@dir_option
@from_option
@click.option("--blank", is_flag=True, help="Leave your answers out too.")
def reset(lesson: str, folder: Path | None, source: Path | None, blank: bool) -> None:
    """Get a fresh copy of LESSON (such as 04), with your answers. The old one is kept."""
    from labsupport.classroom.workbook import Workbook

    _, fresh, backup = Workbook(_existing_copy(folder), source).reset(lesson, not blank)
    click.echo(f"{fresh} is fresh{'' if blank else ', with your answers in it'}. {RELOAD}")
    if backup:
        click.echo(f"Your old one is {backup}.")


def _copy_here() -> Path:
    """JupyterLab's terminal opens inside the copy."""
    here = home_of(Path())
    is_a_copy = (
        (here / SOURCE).exists()
        or any(here.glob("[0-9][0-9]_*.ipynb"))
        and not (here / "checks").exists()
    )
    return Path(os.path.relpath(here)) if is_a_copy and not MY_COURSE.is_dir() else MY_COURSE


def _existing_copy(folder: Path | None) -> Path:
    if not (folder := folder or _copy_here()).is_dir():
        raise LabError(
            f"{folder} is not a learner's copy of the course. "
            "Name yours with --dir, or make one with `labsupport start`."
        )
    return folder


def _tell(changes: Iterable["Change"], folder: Path) -> None:
    from labsupport.classroom.workbook import ADDED, BEHIND, DAMAGED, UPDATED
    from labsupport.lab.advice import command

    changes = list(changes)
    for what, path, backup in changes:
        if backup:
            done = "was damaged, and is replaced" if what == DAMAGED else "is updated"
            click.echo(f"{path.name} {done}. The old one is {backup}.")
    for what in (ADDED, UPDATED):
        if count := sum(change.what == what and not change.backup for change in changes):
            click.echo(f"Lessons {what}: {count}.")
    if behind := [change.path.stem for change in changes if change.what == BEHIND]:
        update = command(
            "update", *([] if folder == _copy_here() else ["--dir", str(folder.resolve())])
        )
        click.echo(f"You have worked in lessons that have since changed: {', '.join(behind)}.")
        click.echo(f"{update} brings them up to date, and keeps your work.")


@main.command()
def doctor() -> None:
    """Show what is installed, which back end a lesson would get, and what to fix."""
    from labsupport.classroom.doctor import findings

    found = list(findings())
    for kind, line in found:
        click.echo(f"{kind:8} {line}")
    sys.exit(1 if any(kind == "problem" for kind, _ in found) else 0)


@main.command()
@click.argument("folder", metavar="[DIR]", type=EXISTING, required=False, callback=_course_folder)
@from_option
@click.option(
    "--junit",
    "--junitxml",
    "--junit-xml",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write JUnit XML to this file.",
)
@jobs_option
@timeout_option(default=60)
def verify(
    folder: Path | None, source: Path | None, junit: Path | None, jobs: int | None, timeout: int
) -> None:
    """Run the notebooks in DIR, or those of the course, through nbval.

    It fails if a cell raises, an output has changed, a solution does not pass its check, or a
    course's starter does.
    """
    from labsupport.classroom.verify import verify

    folder = folder or source or INSTALLED
    sys.exit(verify(folder, source, junit, jobs, timeout))


@main.command()
@click.argument("inbox", metavar="DIR", type=click.Path(exists=True, path_type=Path))
@click.option("--out", type=FOLDER, default="grades", show_default=True, help="For the results.")
@from_option
@jobs_option
@timeout_option(default=30)
def grade(inbox: Path, out: Path, source: Path | None, jobs: int | None, timeout: int) -> None:
    """Re-run the notebooks in DIR, a folder or a zip file, and write a gradebook and a report.

    This runs the learners' code with your rights. Use an account or a container
    that holds nothing else.
    """
    from labsupport.classroom import gradebook
    from labsupport.classroom.grade import Grader
    from labsupport.classroom.handins import find_handins
    from labsupport.classroom.workplace import side_by_side

    backends.choose()  # a wrong setting is not thirty learners' fault
    lessons = (course := Course(source or INSTALLED)).lessons()
    handins = find_handins(inbox, lessons, ignoring=out)
    out.mkdir(parents=True, exist_ok=True)
    graded = side_by_side(Grader(course, timeout).grade, handins, jobs)
    with click.progressbar(graded, len(handins), label="Grading", show_pos=True) as bar:
        rows = [row for found in bar for row in found]
    gradebook.write(rows, lessons, out)
    counts = Counter(row.status.replace("_", " ") for row in rows)
    click.echo(", ".join(f"{status}: {count}" for status, count in counts.items()))
    click.echo("Wrote " + ", ".join(str(out / name) for name in gradebook.FILES) + ".")


@main.command()
@click.argument("folders", metavar="DIR...", type=EXISTING, nargs=-1, required=True)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="board.html",
    show_default=True,
    help="The page.",
)
@click.option("--hide-names", is_flag=True, help="Number the learners, for a projector.")
@click.option("--once", is_flag=True, help="Write the page, and stop.")
@from_option
def board(
    folders: tuple[Path, ...], out: Path, hide_names: bool, once: bool, source: Path | None
) -> None:
    """Keep a page up to date with the progress of the learners whose copies lie in each DIR."""
    from labsupport.classroom.board import Board
    from labsupport.files import write_whole

    watched = Board(folders, Course(source or INSTALLED).lessons(), hide_names)
    write_whole(out, watched.page(refresh=0 if once else 1))
    click.echo(f"Learners found: {len(watched.learners)}. Open {out.resolve().as_uri()}")
    if not once:
        click.echo("It follows the class until you press Ctrl+C.")
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(0.5)
                write_whole(out, watched.page(refresh=1))


@main.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
@from_option
@jobs_option
def export(folder: Path, source: Path | None, jobs: int | None) -> None:
    """Write solved notebooks, HTML handouts and slides to DIR."""
    from labsupport.classroom.export import FOLDERS, copy_companions, run_solved, write

    course = Course(source or INSTALLED)
    if course.folder in (folder.resolve(), folder.resolve() / "solved"):
        raise LabError(
            f"That would write into the course itself. Name another folder than {folder}."
        )
    runs = run_solved(course, jobs)
    with click.progressbar(runs, len(course.notebooks), label="Exporting", show_pos=True) as bar:
        for path, run in bar:
            write(course, path, run, folder)
    copy_companions(course, folder)
    click.echo("Wrote " + ", ".join(str(folder / name) for name in FOLDERS) + ".")
