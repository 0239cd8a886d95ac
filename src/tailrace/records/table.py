"""Detecting a table's delimiter and header, in the many ways that spreadsheets and people save tables."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import msgspec

from tailrace.records.batch import MAX_RECORD_BYTES

SAMPLE_BYTES = 64 << 10
_SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 20
_DELIMITERS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\r?\n', re.IGNORECASE)
_NUMBER_OR_DATE = re.compile(r"\s*[-+]?\d[\d.,:/ -]*")

csv.field_size_limit(MAX_RECORD_BYTES)


class Layout(msgspec.Struct, frozen=True):
    delimiter: str
    header: list[str]
    """One name for each column; empty where the column has none."""
    skip_lines: int
    """How many lines come before the data, including the header."""
    is_spaced: bool = False
    """Whether the header has a space after each delimiter. If so, such spaces are not part of the values."""


class _Row(NamedTuple):
    cells: list[str]
    last_line: int
    spaced_cells: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def has_no_numbers(self) -> bool:
        return not any(map(_NUMBER_OR_DATE.fullmatch, self.cells))

    @property
    def looks_like_identifiers(self) -> bool:
        return self.has_no_numbers and not any(" " in cell for cell in self.cells) and not self.spaced_cells

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#")

    def mentions(self, wanted: set[str]) -> int:
        return sum(cell.casefold() in wanted for cell in self.cells)


def sniff_table(head: str, names: Iterable[str] = ()) -> Layout:
    """Read the layout off a table's first lines.

    `names` are the column names that the user's settings or script mention. They pick the header out from a title,
    and a header in another letter case takes their spelling.
    """
    head = head.removeprefix("\ufeff")
    hint = _EXCEL_HINT.match(head)
    samples = {
        delimiter: _sample_rows(head, delimiter)[bool(hint) :] for delimiter in (hint[1] if hint else _DELIMITERS)
    }
    delimiter = max(samples, key=lambda delimiter: _delimiter_score(samples[delimiter]))
    if not (rows := samples[delimiter]):
        return Layout(delimiter, [], 0)
    exact = set(names)
    wanted = {name.casefold() for name in exact}
    header = _find_header(_without_titles(rows, wanted), wanted)
    is_spaced = 0 < header.spaced_cells == len(header.cells) - 1
    return Layout(delimiter, _respelled(header.cells, exact), header.last_line, is_spaced)


def header_of(head: str, layout: Layout, names: Iterable[str]) -> list[str]:
    """Read the header again from the place where `sniff_table` found it."""
    rows = _sample_rows(head.removeprefix("\ufeff"), layout.delimiter)
    return _respelled(next((row.cells for row in rows if row.last_line == layout.skip_lines), []), set(names))


def _respelled(cells: list[str], names: set[str]) -> list[str]:
    spellings = {name.casefold(): name for name in sorted(names)}
    respelled = [cell if cell in names else spellings.get(cell.casefold(), cell) for cell in cells]
    return respelled if len(set(respelled)) == len(set(cells)) else cells


def _sample_rows(head: str, delimiter: str) -> list[_Row]:
    # A quote counts only at the start of a value, so move a space before it into the value.
    reader = csv.reader(io.StringIO(head.replace(f'{delimiter} "', f'{delimiter}" '), newline=""), delimiter=delimiter)
    rows: list[_Row] = []
    try:
        for cells in reader:
            if "".join(cells).strip():
                rows.append(
                    _Row([cell.strip() for cell in cells], reader.line_num, sum(cell[:1] == " " for cell in cells))
                )
            if len(rows) == _SAMPLE_ROWS:
                break
    except csv.Error:
        pass  # the earlier rows are a good enough sample, and the parser will report the broken one
    return rows


def _regularity(rows: list[_Row]) -> tuple[int, int]:
    """Score a delimiter: return how many rows have the commonest number of columns, and that number."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 1))
    is_coincidence = len(rows) > _MAX_TITLE_ROWS + count or (count == 1 and len(rows[0].cells) == 1)
    return (0, 1) if is_coincidence and count * 2 <= len(rows) else (count, width)


def _delimiter_score(rows: list[_Row]) -> tuple[int, bool, int]:
    """A title and the data may both have commas by chance. The header between them then has none."""
    count, width = _regularity(rows)
    regular = [index for index, row in enumerate(rows) if len(row.cells) == width]
    return count, count > 0 and regular[-1] - regular[0] < count, width


def _without_titles(rows: list[_Row], wanted: set[str]) -> list[_Row]:
    """Drop the comments, or the titles above an empty line, that have as many cells as the header by chance."""
    width = _regularity(rows)[1]
    for index, (last, header) in enumerate(pairwise(rows[:_MAX_TITLE_ROWS]), 1):
        if header.is_comment or not header.has_no_numbers or not 1 < width == header.filled == len(header.cells):
            continue
        above = rows[:index]
        titles = [row for row in above if len(row.cells) >= width]
        are_comments = all(row.is_comment for row in above)
        if not are_comments and (last.last_line + 1 == header.last_line or len(titles) > 1):
            continue
        heads_numbers = are_comments and not all(row.has_no_numbers for row in rows[index + 1 : index + 2])
        if all(_is_title(row, header, wanted, heads_numbers=heads_numbers) for row in titles):
            return rows[index:] if titles else rows
    return rows


def _is_title(row: _Row, header: _Row, wanted: set[str], *, heads_numbers: bool) -> bool:
    """Whether a row reads as prose beside `header`. `# id,name` and `#,Name` do not: they are headers themselves."""
    if row.mentions(wanted) > header.mentions(wanted):
        return False
    has_phrase = any(" " in cell.lstrip("# ") for cell in row.cells)
    is_spaced_alone = row.spaced_cells > 0 and not header.spaced_cells
    return is_spaced_alone or not row.has_no_numbers or (heads_numbers and has_phrase)


def _find_header(rows: list[_Row], wanted: set[str]) -> _Row:
    width = _regularity(rows)[1]
    top = [row for row in rows[:_MAX_TITLE_ROWS] if row.filled >= min(width, 2)] or rows[:1]
    fullest = max((row.filled for row in top if len(row.cells) == width), default=0)
    # A data frame's export leaves the first name empty.
    full = [row for row in top if len(row.cells) == width and row.filled + (not row.cells[0]) >= fullest] or top
    above = top[: top.index(full[0])]
    candidates = [full[0], *above, *(row for row in full[1:3] if row.has_no_numbers and not full[0].mentions(wanted))]
    if (named := max(candidates, key=lambda row: row.mentions(wanted))).mentions(wanted):
        return named
    # Bare names right above the first full row are a header that lacks a name, and not a title.
    if above and above[-1].last_line + 1 == full[0].last_line and above[-1].looks_like_identifiers:
        return above[-1]
    # Numbers under a row of words are data, even where they outnumber it: then the rows are ragged.
    return full[0] if full[0].has_no_numbers else next((row for row in reversed(above) if row.has_no_numbers), full[0])
