"""The files in a folder or a zip file, and in zip files inside it. None is unpacked to disk."""

import io
import unicodedata
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from nbformat import NotebookNode

from labsupport.classroom.cells import MOST_MEGABYTES, parse
from labsupport.errors import LabError

LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "backups", "diagrams", "checks"}
MOST_GIGABYTES, MOST_FILES, MOST_DEPTH = 2, 100_000, 3  # in zip files, unpacked


class File(NamedTuple):
    parts: tuple[str, ...]  # of its path, in which a zip file counts as a folder
    notebook: NotebookNode | None = None  # without its outputs
    problem: str = ""
    start: str = ""  # the first line of a file that is no notebook


class Inbox:
    def __init__(self, ignoring: Path) -> None:
        self.ignoring, self.bytes_left, self.files_left = (
            ignoring.resolve(),
            MOST_GIGABYTES * 10**9,
            MOST_FILES,
        )

    def files(self, path: Path, parts: tuple[str, ...] = ()) -> Iterator[File]:
        if path.is_dir() and not (parts and path.is_symlink()):
            entries = [e for e in sorted(path.iterdir()) if not _is_litter(e.name)]
            if parts and not entries:
                yield File((*parts, ""), problem="nothing was handed in")
            for entry in entries:
                if entry.resolve() != self.ignoring and not (entry / "pyvenv.cfg").exists():
                    yield from self.files(entry, (*parts, _text(entry.name)))
        elif not path.is_file():
            yield File(parts, problem=f"{parts[-1]} is a link to a folder, or to nothing")
        elif not parts and path.suffix.lower() == ".zip":
            with path.open("rb") as file:
                yield from self._unzip(file, (), path.name, 1)
        else:
            parts = parts or (_text(path.name),)
            try:
                with path.open("rb") as file:
                    yield from self._open(file, parts, 1)
            except OSError as error:
                yield File(parts, problem=f"{parts[-1]} cannot be read: {error.strerror}")

    def _open(self, file: IO[bytes], parts: tuple[str, ...], depth: int) -> Iterator[File]:
        name, content = parts[-1], b""
        try:
            if name.lower().endswith(".zip"):
                yield from self._unzip(
                    file if depth == 1 else io.BytesIO(file.read()), parts, name, depth
                )
                return
            notebook = parse(content := file.read(MOST_MEGABYTES * 10**6 + 1), name)
        except LabError as error:
            first_line = content[:300].decode("utf-8-sig", "replace").partition("\n")[0]
            yield File(parts, problem=str(error), start=first_line.strip())
            return
        notebook.metadata.pop("widgets", None)
        for cell in notebook.cells:
            cell.update(outputs=[], attachments={})
        yield File(parts, notebook)

    def _unzip(
        self, file: IO[bytes], parts: tuple[str, ...], name: str, depth: int
    ) -> Iterator[File]:
        try:
            archive = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            raise LabError(f"{name} is not a zip file, or is damaged.") from None
        members = archive.infolist()
        size = sum(member.file_size for member in members)
        if size > self.bytes_left or len(members) > self.files_left or depth > MOST_DEPTH:
            raise LabError(
                f"{name} is too large. Zip files may hold {MOST_GIGABYTES} GB and {MOST_FILES:,} "
                f"files in all when unpacked, and lie {MOST_DEPTH} deep."
            )
        self.bytes_left -= size
        self.files_left -= len(members)
        for member in sorted(members, key=lambda member: member.filename):
            path = member.filename
            if not member.flag_bits & 0x800:  # macOS writes UTF-8 without saying so
                path = path.encode("cp437", "replace").decode(errors="replace")
            inner = [p for p in _text(path).replace("\\", "/").split("/") if p.strip(".")]
            if member.is_dir() or not inner or any(map(_is_litter, inner)):
                continue
            try:
                with archive.open(member) as content:
                    yield from self._open(content, (*parts, *inner), depth + 1)
            except Exception as error:  # a password, a bad checksum, an unknown compression
                yield File((*parts, *inner), problem=f"{inner[-1]} cannot be unpacked: {error}")


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in LITTER


def _text(name: str) -> str:
    """macOS spells an accent as two characters."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())
