"""Parsing the rows of a CSV or TSV table into records, with every value as text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial

import msgspec

from tailrace.errors import TailraceError
from tailrace.records.batch import MAX_RECORD_BYTES
from tailrace.records.builder import TOO_LARGE, BatchBuilder
from tailrace.records.table import SAMPLE_BYTES, Layout, sniff_table

MAX_HEAD_CHARACTERS = 4 * SAMPLE_BYTES
MAX_NAME_BYTES = 300  # each record repeats the names, so a small table with long ones could fill the memory

_PLAIN_NAME = re.compile(r'[^"\\\x00-\x1f]+')
_encode = msgspec.json.Encoder().encode


class RowParser(msgspec.Struct, tag="table"):
    """Parses CSV. Unless `layout` is given, it holds the first lines back until it has found the header."""

    names: tuple[str, ...]
    line: int = 1
    layout: Layout | None = None
    ignores_extra: bool = False
    """Keep a row that is too long, without its last values. Some dumps hold unquoted commas in columns nobody reads."""

    def parse(self, data: bytes, out: BatchBuilder, *, final: bool, quiet: bool) -> bytes:
        """Add the rows that are complete, and return the rest."""
        if not self.layout and not (final or quiet or len(data) >= SAMPLE_BYTES):
            return data
        # A CR at the very end may be half of a CRLF.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        try:
            text = data[:end].decode()
        except UnicodeDecodeError as error:
            line = self.line + data.count(b"\n", 0, error.start)
            raise TailraceError(
                f"{out.source}:{line}: the table is not UTF-8. Set its encoding, such as cp1252 or utf-16."
            ) from None
        lines = io.StringIO(text, newline="").readlines()
        if not self.layout:
            layout = sniff_table(text[:MAX_HEAD_CHARACTERS], self.names)
            if sum(map(len, lines[: layout.skip_lines or None])) > MAX_HEAD_CHARACTERS:
                raise TailraceError(f"{out.source}: no header ends in the first {MAX_HEAD_CHARACTERS:,} characters.")
            if not layout.header or not (final or _is_header_confirmed(layout, lines, len(data))):
                return b"" if final else data
            self.layout = _validated(layout, out.source)
            lines = lines[layout.skip_lines :]
            self.line += layout.skip_lines
        used = self._add_rows(lines, self.layout, out, final=final)
        self.line += used
        return "".join(lines[used:]).encode() + data[end:]

    def _add_rows(self, lines: list[str], layout: Layout, out: BatchBuilder, *, final: bool) -> int:
        header, as_record = layout.header, _record_maker(tuple(layout.header))
        width, has_header = len(header), not self.ignores_extra
        add, first_line, is_tsv = out.add, self.line, layout.delimiter == "\t"
        odd_initials, odd_cells = _odd_starts(header[0] if header else "")
        used = 0
        swallowed = 0  # lines before this index were inside a broken quote, so each is parsed by itself
        while used < len(lines):
            first, is_alone = used, used < swallowed
            reader = csv.reader(
                map(lines.__getitem__, range(first, first + 1 if is_alone else len(lines))) if first else lines,
                delimiter=layout.delimiter,
                skipinitialspace=layout.is_spaced,
                strict=True,
            )
            try:
                for cells in reader:
                    start, used = used, first + reader.line_num
                    if not cells or (
                        cells[0][:1] in odd_initials
                        and cells[0].strip().lower() in odd_cells
                        and (not "".join(cells).strip() or (has_header and _repeats_header(cells, header)))
                    ):
                        continue
                    if is_tsv and used - start > 1 and _joins_rows(lines[start:used], cells, width):
                        used = start
                        raise csv.Error("a quote is not closed in its own row")
                    if not has_header:
                        del cells[width:]
                    if len(cells) != width:
                        cause = f"the row has {len(cells)} values, but the header has {len(header)}"
                    elif len(record := _encode(as_record(*cells))) > MAX_RECORD_BYTES:
                        cause = TOO_LARGE
                    else:
                        add(record, first_line + start)
                        continue
                    out.reject(cause, self.line + start, "".join(lines[start:used]).rstrip("\r\n").encode())
            except csv.Error as error:
                ran_out = "unexpected end of data" in str(error)
                if ran_out and not (final or is_alone) and sum(map(len, lines[used:])) <= MAX_RECORD_BYTES:
                    break
                # Only the line that opened the quote is lost; those that it swallowed are read again.
                cause = "a quote is never closed" if ran_out else f"broken CSV: {error}"
                out.reject(cause, self.line + used, lines[used].rstrip("\r\n").encode())
                used, swallowed = used + 1, max(swallowed, first + reader.line_num - 1)
        return used


@lru_cache(maxsize=16)
def _odd_starts(first_name: str) -> tuple[set[str], set[str]]:
    """Return the first characters and the first cells of empty rows and headers. These rule most rows out cheaply."""
    name, spaces = first_name.lower(), filter(str.isspace, map(chr, range(ord("\N{IDEOGRAPHIC SPACE}") + 1)))
    initials = {"", "\ufeff", first_name[:1], name[:1], name[:1].upper(), *spaces}
    return initials, {"", name, f"\ufeff{name}", f'\ufeff"{name}"'}


def _repeats_header(cells: list[str], header: list[str]) -> bool:
    """Files that were joined with `cat` each bring a header. With one column, the name could as well be a value."""
    names = [cell.removeprefix("\ufeff").strip().strip('"').casefold() for cell in cells]
    return len(header) > 1 and names == [name.casefold() for name in header]


def _joins_rows(lines: list[str], cells: list[str], width: int) -> bool:
    """Whether a TSV row of several lines starts and ends with a whole row. Most writers of TSV do not escape quotes."""
    is_indented_text = lines[-1].startswith("\t") and "\n" in cells[-1]  # such as a stack trace
    return not is_indented_text and lines[0].count("\t") == lines[-1].count("\t") == width - 1 > 0


def _is_header_confirmed(layout: Layout, lines: list[str], size: int) -> bool:
    """What looks like a header may be a title, until a row with as many columns follows it."""
    rows = csv.reader(lines[layout.skip_lines :], delimiter=layout.delimiter, skipinitialspace=layout.is_spaced)
    return size >= SAMPLE_BYTES or any(len(cells) == len(layout.header) for cells in rows)


def _validated(layout: Layout, source: str) -> Layout:
    for name, count in Counter(filter(None, layout.header)).items():
        if len(_encode(name)) > MAX_NAME_BYTES + 2:
            raise TailraceError(f"{source}:{layout.skip_lines}: a name in the header has over {MAX_NAME_BYTES} bytes.")
        if count > 1:
            raise TailraceError(f'{source}:{layout.skip_lines}: the header has "{name}" {count} times. Rename one.')
    return layout


@lru_cache(maxsize=16)
def _record_maker(header: tuple[str, ...]) -> Callable[..., object]:
    """Return a function from cells to a record. A struct is several times faster than a dict, but limits the names."""
    if len(set(header)) < len(header) or not all(map(_PLAIN_NAME.fullmatch, header)):
        return partial(_as_dict, header)
    fields = {f"column{number}": name for number, name in enumerate(header)}
    return msgspec.defstruct("Row", list(fields), rename=fields, gc=False)


def _as_dict(header: tuple[str, ...], *cells: str) -> dict[str, str]:
    """Spreadsheets add empty columns without names. One that holds a value is named after its position."""
    columns = enumerate(zip(header, cells, strict=True), 1)
    return {name or f"column_{number}": cell for number, (name, cell) in columns if name or cell}
