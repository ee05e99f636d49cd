"""Read a CSV file of orders: the shop's own, or one that a learner saved from a spreadsheet."""

import codecs
import csv
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path

import webencodings

from labsupport.errors import LabError

Cart = list[tuple[str, int]]

COLUMNS = ("order_id", "sku", "quantity")
MAX_BYTES = 100_000_000
ENCODINGS = 'encoding="cp1252" (Western Windows), encoding="gbk" (Chinese Windows) or the like'
# "6.0" and "6,00" are six. "6.000" is six in one country and six thousand in the next.
WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,15})(?:[.,]00?)?")
THOUSANDS = re.compile(r"[0-9]{3}")
# How a spreadsheet saves a long code that it took for a number. Different codes come out alike.
ROUNDED = re.compile(r"[0-9](?:[.,][0-9]+)?E\+[1-9][0-9]")


def read_orders(path: str | os.PathLike[str], encoding: str = "utf-8") -> dict[str, Cart]:
    """Each order's lines as (sku, quantity), by order id, in file order.

    Carts are not tidied: a product may come twice, and a quantity may be below 1.
    `encoding` is for a file with no byte order mark.
    """
    orders: dict[str, Cart] = {}
    for line in read_lines(path, encoding):
        orders.setdefault(line["order_id"], []).append((line["sku"], int(line["quantity"])))
    return orders


def read_lines(path: str | os.PathLike[str], encoding: str = "utf-8") -> Iterator[dict[str, str]]:
    """Each cart line's cells, by column name. Those of `COLUMNS` have been checked."""
    path = Path(path).expanduser()
    text = io.StringIO(_text_of(path, encoding), newline=None)
    header, delimiter, header_line = _find_header(path, text)
    width = len(header)
    while not header[-1]:
        header.pop()
    widths, spilt = set(), 0
    for number, cells in _rows(path, text, delimiter, header_line):
        try:
            yield _checked(header, cells)
        except ValueError as error:
            raise LabError(f"{path.name}, line {number}: {error}") from None
        widths.add(len(cells))
        if len(cells) > width and THOUSANDS.fullmatch(cells[header.index("quantity") + 1]):
            spilt = spilt or number
    if not widths:
        raise LabError(f"{path.name} has no orders below its header, on line {header_line}.")
    # Unless every row has a cell to spare, 1,200 may have spilt into an empty column.
    if spilt and min(widths) <= width:
        cause = "there is a cell too many. Write a quantity in digits alone."
        raise LabError(f"{path.name}, line {spilt}: {cause}")


def _rows(
    path: Path, text: io.StringIO, delimiter: str, header_line: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row below the header that is not empty, with the line on which it starts."""
    rows = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = header_line + 1
    try:
        for row in rows:
            if any(cells := [cell.strip() for cell in row]):
                yield number, cells
            number = header_line + rows.line_num + 1
    except csv.Error as error:
        cause = f"this is not valid CSV ({error}). Look for a stray quotation mark."
        raise LabError(f"{path.name}, line {number}: {cause}") from None


def _text_of(path: Path, encoding: str) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise LabError(f"{path.name} is over {MAX_BYTES // 10**6} MB. Replay a part of it.")
        unmarked = webencodings.Encoding(encoding, codecs.lookup(encoding))
        return webencodings.decode(path.read_bytes(), unmarked, errors="strict")[0]
    except LookupError:
        raise LabError(f"There is no encoding {encoding!r}. Try {ENCODINGS}.") from None
    except OSError as error:
        raise LabError(f"Cannot read {path.absolute()}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        cause = f'this is not {encoding} text. Save it as "CSV UTF-8", or pass {ENCODINGS}.'
        raise LabError(f"{path.name}, line {number}: {cause}") from None


def _find_header(path: Path, text: io.StringIO) -> tuple[list[str], str, int]:
    """Read past any title rows. The delimiter is whichever makes a line name the columns."""
    nearest, missing = 1, list(COLUMNS)
    for number, line in enumerate(text, 1):
        for delimiter in ",;\t|":
            start = [line[: csv.field_size_limit()]]
            cells = next(csv.reader(start, delimiter=delimiter, skipinitialspace=True))
            header = [re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in cells]
            absent = [name for name in COLUMNS if name not in header]
            if not absent:
                if twice := [name for name in COLUMNS if header.count(name) > 1]:
                    raise LabError(f"{path.name}, line {number}: two columns are named {twice[0]}.")
                return header, delimiter, number
            if len(absent) < len(missing):
                nearest, missing = number, absent
    raise LabError(
        f"{path.name}, line {nearest}: no column is named {' or '.join(missing)}. "
        "The file needs a header row with order_id, sku and quantity."
    )


def _checked(header: list[str], cells: list[str]) -> dict[str, str]:
    if any(cells[len(header) :]):
        raise ValueError(
            f"there are {len(cells)} cells, but the header has {len(header)}. "
            "Put quotation marks round a value that holds the delimiter."
        )
    line = dict(zip(header, cells, strict=False))
    for name in COLUMNS:
        if not line.get(name):
            raise ValueError(f"{name} is empty. Fill it in, or delete the line.")
        if name != "quantity" and ROUNDED.fullmatch(line[name]):
            raise ValueError(
                f"a spreadsheet has rounded the {name} to {line[name]}. "
                "Format that column as text, and export it again."
            )
    if not (number := WHOLE_NUMBER.fullmatch(line["quantity"])):
        raise ValueError(
            f"the quantity {line['quantity'][:40]!r} is not a plain whole number. "
            "Write it in digits alone, such as 1200."
        )
    return line | {"quantity": number[1]}
