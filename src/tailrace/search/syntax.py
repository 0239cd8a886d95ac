"""DuckDB's syntax tree of a query, and the types that DuckDB gives to its parts."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

import duckdb
from duckdb.sqltypes import DuckDBPyType

Node = dict[str, Any]
"""A query, table or expression, in the form of `json_serialize_sql`."""

Columns = list[tuple[str, DuckDBPyType]]

_QUERY_START = re.compile(rb"(?:SELECT|FROM|WITH)\b", re.IGNORECASE)


def split_statements(sql: str) -> Iterator[str]:
    text = sql.encode()
    ends = [offset for offset, _ in duckdb.tokenize(sql) if text.startswith(b";", offset)]
    for start, end in zip([-1, *ends], [*ends, len(text)], strict=True):
        if duckdb.tokenize(statement := text[start + 1 : end].decode()):
            yield statement


def split_around_query(statement: str) -> tuple[str, str, str]:
    """The first query in a statement, with the text on each side: `COPY (`, `FROM t` and `) TO 'file'`."""
    text = statement.encode()
    offsets = [offset for offset, _ in duckdb.tokenize(statement)]
    start = next((offset for offset in offsets if _QUERY_START.match(text, offset)), len(text))
    offsets = [offset for offset in offsets if offset >= start]
    depths = accumulate(text.startswith(b"(", offset) - text.startswith(b")", offset) for offset in offsets)
    end = next((offset for offset, depth in zip(offsets, depths, strict=True) if depth < 0), len(text))
    return text[:start].decode(), text[start:end].decode(), text[end:].decode()


class SqlSyntax:
    """Reads, writes and builds syntax trees with one connection."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._call = lru_cache(None)(self._call_with_text)

    def parse(self, sql: str) -> Node | None:
        """`None` unless the text is one query."""
        statements = json.loads(self._call("json_serialize_sql", sql)).get("statements")
        return statements[0]["node"] if statements else None

    def sql(self, query: Node) -> str:
        return self._call("json_deserialize_sql", json.dumps({"error": False, "statements": [{"node": query}]}))

    def expression_sql(self, expression: Node) -> str:
        return self.sql(self.select(select_list=[expression | {"alias": ""}])).removeprefix("SELECT ")

    def columns(self, query: Node) -> Columns:
        """The query's columns, without running it. Empty if DuckDB finds the query wrong."""
        with suppress(duckdb.Error):
            relation = self._connection.sql(self.sql(query))
            return list(zip(relation.columns, relation.types, strict=True))
        return []

    def select(self, sql: str = "SELECT *", **parts: Any) -> Node:
        return (self.parse(sql) or {}) | parts

    def call(self, function: str, *arguments: Node) -> Node:
        call: Node = self.select(f"SELECT {function}()")["select_list"][0]
        return call | {"arguments": [{"name": "", "expression": argument | {"alias": ""}} for argument in arguments]}

    def string(self, text: str) -> Node:
        constant: Node = self.select("SELECT ''")["select_list"][0]
        return constant | {"literal": constant["literal"] | {"text": text}}

    def column(self, name: str) -> Node:
        reference: Node = self.select("SELECT a")["select_list"][0]
        return reference | {"column_names": [name]}

    def subquery(self, query: Node) -> Node:
        table: Node = self.select("FROM (SELECT 1) AS tailrace_inner")["from_table"]
        return table | {"subquery": table["subquery"] | {"node": query}}

    def cross_join(self, left: Node, right: Node) -> Node:
        join: Node = self.select("FROM a, b")["from_table"]
        return right if left["type"] == "EMPTY" else join | {"left": left, "right": right}

    def _call_with_text(self, function: str, text: str) -> str:
        # A bound parameter would make DuckDB import NumPy and pandas, which is slow.
        literal = text.replace("'", "''")
        [(result,)] = self._connection.execute(f"SELECT {function}('{literal}')").fetchall()
        return str(result)


@dataclass(frozen=True)
class Scope:
    """What names mean at one place in a query: the SELECT around that place, and the scope around that SELECT."""

    syntax: SqlSyntax
    select: Node
    outer: "Scope | None" = None

    def reading(self, table: Node) -> "Scope":
        """The same scope with another FROM clause."""
        return Scope(self.syntax, self.syntax.select(cte_map=self.select["cte_map"], from_table=table), self.outer)

    def columns_of(self, query: Node) -> Columns:
        """The columns of a subquery of this SELECT."""
        table = self.syntax.cross_join(self.select["from_table"], self.syntax.subquery(query))
        whole = self.syntax.select("SELECT tailrace_inner.*", cte_map=self.select["cte_map"], from_table=table)
        return self.columns_beside(whole)

    def columns_beside(self, query: Node) -> Columns:
        """The columns of a query that stands in place of this SELECT."""
        return self.outer.columns_of(query) if self.outer else self.syntax.columns(query)

    def table_types(self, expression: Node) -> list[DuckDBPyType]:
        """The type of an expression over the tables alone. `COLUMNS(*)` has several, and a wrong expression none."""
        parts = {key: self.select[key] for key in ("cte_map", "from_table")}
        return self._types(self.syntax.select(select_list=[expression], **parts))

    def types(self, expression: Node) -> list[DuckDBPyType]:
        """Like `table_types`, but the expression may also use the SELECT's aliases and groups."""
        if types := self.table_types(expression):
            return types
        items = [*self.select["select_list"], expression]
        bare = {"select_list": items, "modifiers": [], "where_clause": None, "having": None, "qualify": None}
        ungrouped = {"group_expressions": [], "group_sets": [], "aggregate_handling": "FORCE_AGGREGATES"}
        return (self._types(self.select | bare) or self._types(self.select | bare | ungrouped))[-1:]

    def _types(self, query: Node) -> list[DuckDBPyType]:
        return [sql_type for _, sql_type in self.columns_beside(query)]
