import re
import sys
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import click

from tailrace.cli._output import write_blocks
from tailrace.cli._parsing import choice, tailrace_command

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

_MAY_HOLD_FLOATS = re.compile("DOUBLE|FLOAT|JSON|VARIANT")
_STRING_OR_NOT_FINITE = re.compile(rb'("(?:[^"\\]++|\\.)*+")|-?(?:nan|inf(?:inity)?)', re.IGNORECASE)


@tailrace_command("query")
@click.argument("sql")
@click.option("--format", type=choice("table", "json"), help="Default: a table on a terminal, else JSON lines.")
def command(sql: str, format: str | None) -> None:
    """Run DuckDB SQL, in which a quoted bucket name is a table.

    \b
      tailrace query 'SELECT status, count(*) FROM "/web/access" GROUP BY ALL'
    """
    from tailrace.api.query import queried

    with queried(sql) as rows:
        if rows is None:
            return
        if format == "table" or (format is None and sys.stdout.isatty()):
            rows.show(max_rows=100)
        else:
            write_blocks(_json_lines(rows))


def _json_lines(rows: "DuckDBPyRelation") -> Iterator[bytes]:
    texts = rows.set_alias("tailrace_row").project("to_json(tailrace_row)::TEXT").iter_rows()
    may_hold_floats = _MAY_HOLD_FLOATS.search(str(rows.types))
    while block := "".join([f"{text}\n" for (text,) in islice(texts, 4096)]):
        yield _with_finite_numbers(block.encode()) if may_hold_floats else block.encode()


def _with_finite_numbers(lines: bytes) -> bytes:
    """DuckDB writes NaN and Infinity, which JSON does not have. They become null, as in JavaScript."""
    import msgspec

    try:
        msgspec.json.Decoder(msgspec.Raw).decode_lines(lines)
    except msgspec.DecodeError:
        return _STRING_OR_NOT_FINITE.sub(lambda match: match[1] or b"null", lines)
    return lines
