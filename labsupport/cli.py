"""The `labsupport` command. Each subcommand imports its own work, so that all start quickly."""

import os
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import click

from labsupport import backends
from labsupport.checking.course import INSTALLED
from labsupport.errors import LabError

MY_COURSE = "my-course"
KERNELS = "labsupport.classroom.kernel_specs.AdvisingKernels"
FOLDER = click.Path(file_okay=False, path_type=Path)
EXISTING = click.Path(exists=True, file_okay=False, path_type=Path)
jobs_option = click.option(
    "--jobs", type=click.IntRange(1), help="Kernels to run at once.  [default: one for each core]"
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
def start(arguments: tuple[str, ...]) -> None:
    """Make or complete your copy of the course, and open JupyterLab on it.

    DIR is my-course unless you name another. Your notebooks are never overwritten.
    Options such as --no-browser or --port=8899 are passed on to JupyterLab.
    """
    from labsupport.classroom import workbook

    named = bool(arguments) and not arguments[0].startswith("-")
    folder = Path(arguments[0] if named else MY_COURSE)
    added = workbook.complete(folder)
    click.echo(f"Your copy of the course is in {folder} ({len(added)} lessons added).")
    first = workbook.find_lesson("00").name
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder.resolve()}"]
    command += [f"--ServerApp.kernel_spec_manager_class={KERNELS}"]
    command += [f"--LabApp.default_url=/lab/tree/{first}", *arguments[named:]]
    if sys.platform == "win32":
        sys.exit(subprocess.call(command))
    # In a container, root is often the only user. Jupyter's token still guards the door.
    os.execv(sys.executable, command + ["--allow-root"] * (os.geteuid() == 0))


@main.command()
@click.argument("lesson")
@click.option("--dir", "folder", type=FOLDER, help="Your copy of the course.")
def reset(lesson: str, folder: Path | None) -> None:
    """Get a fresh copy of LESSON (such as 04). The old one is kept as a backup."""
    from labsupport.classroom import workbook

    inside = not Path(MY_COURSE).is_dir() and any(Path().glob("[0-9][0-9]_*.ipynb"))
    fresh, backup = workbook.reset(lesson, folder or Path("." if inside else MY_COURSE))
    click.echo(f"{fresh} is fresh. If it is open, use File > Reload Notebook from Disk.")
    if backup:
        click.echo(f"Your old one is {backup}.")


@main.command()
def doctor() -> None:
    """Show what is installed, which back end a lesson would get, and what to mend."""
    from labsupport.classroom.doctor import findings

    found = list(findings())
    for kind, line in found:
        click.echo(f"{kind:8} {line}")
    sys.exit(any(kind == "problem" for kind, _ in found) * 1)


@main.command()
@click.argument("folder", metavar="[DIR]", type=EXISTING, default=INSTALLED)
@click.option(
    "--junit",
    "--junitxml",
    "--junit-xml",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write JUnit XML to this file.",
)
@jobs_option
@timeout_option(default=60)
def verify(folder: Path, junit: Path | None, jobs: int | None, timeout: int) -> None:
    """Run the notebooks in DIR, or the course as installed, through nbval.

    It fails if a cell raises, an output has changed, or a solution does not pass its check.
    """
    from labsupport.classroom.verify import verify

    sys.exit(verify(folder, junit, jobs, timeout))


@main.command()
@click.argument("folder", metavar="DIR", type=EXISTING)
@click.option("--out", type=FOLDER, default="grades", show_default=True, help="For the results.")
@jobs_option
@timeout_option(default=30)
def grade(folder: Path, out: Path, jobs: int | None, timeout: int) -> None:
    """Re-run the notebooks handed in to DIR, and write a gradebook and a report.

    This runs the learners' code with your rights. Use an account or a container
    that holds nothing else.
    """
    from labsupport.classroom import gradebook
    from labsupport.classroom.grade import grade
    from labsupport.classroom.handins import find_handins
    from labsupport.classroom.kernel import side_by_side

    backends.choose()  # a wrong setting is not thirty learners' fault
    handins = find_handins(folder, ignoring=out)
    out.mkdir(parents=True, exist_ok=True)
    graded = side_by_side(partial(grade, timeout=timeout), handins, jobs)
    with click.progressbar(graded, len(handins), label="Grading", show_pos=True) as bar:
        rows = [row for found in bar for row in found]
    gradebook.write_csv(rows, out / "gradebook.csv")
    gradebook.write_report(rows, out / "report.html")
    counts = Counter(row.status.replace("_", " ") for row in rows)
    click.echo(", ".join(f"{status}: {count}" for status, count in counts.items()))
    click.echo(f"Wrote {out / 'gradebook.csv'} and {out / 'report.html'}.")


@main.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.option("--from", "source", type=EXISTING, default=INSTALLED, help="An edited course.")
@jobs_option
def export(folder: Path, source: Path, jobs: int | None) -> None:
    """Write solved notebooks, HTML handouts and slides to DIR."""
    from labsupport.classroom.cells import notebooks_in
    from labsupport.classroom.export import FOLDERS, solve, write
    from labsupport.classroom.kernel import side_by_side

    notebooks = notebooks_in(source)
    solved = zip(notebooks, side_by_side(solve, notebooks, jobs), strict=True)
    with click.progressbar(solved, len(notebooks), label="Exporting", show_pos=True) as bar:
        for path, notebook in bar:
            write(path, notebook, folder)
    click.echo("Wrote " + ", ".join(str(folder / name) for name in FOLDERS) + ".")
