"""Rewrites a query that uses irregular fields: those of mixed types, and those whose keys differ only in case.

Any other query runs as it was written.
"""

import json
import re
from copy import deepcopy
from importlib.resources import files
from typing import Any

from duckdb import DuckDBPyConnection, DuckDBPyRelation

from tailrace.errors import InvalidInput
from tailrace.search.mixed import convert_operands, convert_sort_key, holds_mixed, is_mixed, nested_mixed_error
from tailrace.search.sql import IrregularField
from tailrace.search.syntax import Columns, Node, Scope, SqlSyntax, split_around_query, split_statements

_UNNAMED_COLUMNS = re.compile(r'"(STAR|POSITIONAL_REFERENCE|NATURAL)"|"column_name_alias": \["')


def run_rewritten(connection: DuckDBPyConnection, sql: str, fields: list[IrregularField]) -> DuckDBPyRelation | None:
    """Run the statements in turn, as each may use what an earlier one created. Returns the result of the last."""
    rewriter, result = _Rewriter(connection, fields), None
    for statement in split_statements(sql):
        result = connection.sql(rewriter.rewrite(statement))
    return result


class _Rewriter:
    """Walks a syntax tree from the leaves up, and changes it in place."""

    def __init__(self, connection: DuckDBPyConnection, fields: list[IrregularField]) -> None:
        self._connection, self._syntax, self._fields = connection, SqlSyntax(connection), fields
        self._has_macros = False

    def rewrite(self, statement: str) -> str:
        before, sql, after = ("", statement, "") if self._syntax.parse(statement) else split_around_query(statement)
        query = self._syntax.parse(sql)
        if name := self._field_named_in(f"{before} {after}" if query else statement):
            self._connection.extract_statements(statement)  # raises a syntax error, which is the likelier cause
            if re.search(r"\b(PIVOT|UNPIVOT)\b", statement, re.IGNORECASE) or not query:
                raise InvalidInput(
                    f'"{name}" has mixed types or spellings, so only a SELECT can use it. '
                    "Cast and rename it in a subquery."
                )
        if not query or not (self._has_macros or self._field_named_in(sql) or _has_unnamed_columns(query)):
            return statement
        if not self._has_macros:
            self._connection.execute(files("tailrace.search").joinpath("mixed.sql").read_text())
            self._has_macros = True
        original = deepcopy(query)
        self._query(query, None)
        return statement if query == original else before + self._syntax.sql(query) + after

    def _field_named_in(self, sql: str) -> str | None:
        names = (name for field in self._fields for name in (field.key, field.column) if name)
        patterns = ((name, re.escape(name).replace('"', '""')) for name in names if name.lower()[:1] in sql.lower())
        return next((name for name, text in patterns if re.search(rf"(?<!\w){text}(?!\w)", sql, re.IGNORECASE)), None)

    def _query(self, query: Node, outer: Scope | None) -> None:
        without_tables = Scope(self._syntax, self._syntax.select(cte_map=query["cte_map"]), outer)
        self._visit(query["cte_map"], without_tables)
        if query["type"] != "SELECT_NODE":
            self._set_operation(query, without_tables)
            return
        self._table(query["from_table"], without_tables)
        scope, items = Scope(self._syntax, query, outer), query["select_list"]
        query["select_list"] = []  # an item can use only the aliases before it
        for item in items:
            original = deepcopy(item)
            self._visit(item, scope)
            if item != original and not item["alias"] and not _has_unnamed_columns(item):
                item["alias"] = original.get("column_names", [self._syntax.expression_sql(original)])[-1]
            query["select_list"].append(item)
        self._visit([query[part] for part in ("group_expressions", "where_clause", "having", "qualify")], scope)
        self._modifiers(scope)

    def _modifiers(self, scope: Scope) -> None:
        for modifier in scope.select["modifiers"]:
            if modifier["type"] == "ORDER_MODIFIER":
                self._order_by(modifier, scope)
            else:
                self._visit(modifier, scope)

    def _set_operation(self, query: Node, scope: Scope) -> None:
        self._visit([part for key, part in query.items() if key not in ("cte_map", "modifiers")], scope)
        unordered = query | {"modifiers": [], "cte_map": {"map": []}}
        columns = scope.columns_of(unordered)
        if not any(is_mixed(sql_type) for _, sql_type in columns):
            return
        for child in query.get("children", []):
            self._match_mixed_columns(child, columns, scope, by_name="BY_NAME" in query["setop_type"])
        if query["modifiers"]:
            # A union can be sorted only by its columns, and not by an expression of them.
            select = scope.reading(self._syntax.subquery(unordered)).select | {"modifiers": query["modifiers"]}
            query.clear()
            query.update(select)
            self._modifiers(Scope(self._syntax, query, scope.outer))

    def _match_mixed_columns(self, branch: Node, union: Columns, scope: Scope, *, by_name: bool) -> None:
        """Where a union's column is mixed, DuckDB would parse a branch's plain text as JSON."""
        mixed = {name.lower() if by_name else index for index, (name, kind) in enumerate(union) if is_mixed(kind)}
        items = []
        for index, (name, _) in enumerate(scope.columns_of(branch)):
            item, is_mixed_in_union = self._syntax.column(name), (name.lower() if by_name else index) in mixed
            items.append((self._syntax.call("to_json", item) if is_mixed_in_union else item) | {"alias": name})
        if items:
            select = self._syntax.select(select_list=items, from_table=self._syntax.subquery(dict(branch)))
            branch.clear()
            branch.update(select)

    def _table(self, table: Node, scope: Scope) -> None:
        """`scope` has the tables to the left, which a lateral join may use."""
        if table["type"] != "JOIN":
            self._visit(table, scope)
            return
        left, right = table["left"], table["right"]
        self._table(left, scope)
        with_left = scope.reading(self._syntax.cross_join(scope.select["from_table"], left))
        self._table(right, with_left)
        self._visit(table["condition"], scope.reading(self._syntax.cross_join(with_left.select["from_table"], right)))
        if table["using_columns"] or table["ref_type"] == "NATURAL":
            sides = [scope.columns_of(self._syntax.select(from_table=side)) for side in (left, right)]
            shared = set.intersection(*({name.lower() for name, _ in side} for side in sides))
            keys = {name.lower() for name in table["using_columns"]} or shared
            for name, sql_type in sides[0] + sides[1]:
                if name.lower() in keys and is_mixed(sql_type):
                    raise InvalidInput(f'"{name}" has values of mixed types. Join on it with ON, as in ON a.x = b.x.')

    def _order_by(self, modifier: Node, scope: Scope) -> None:
        columns = scope.columns_beside(scope.select | {"modifiers": []})
        first, position = modifier["orders"][0], self._syntax.select("SELECT 1")["select_list"][0]
        is_all = first["expression"].get("columns") and not first["expression"].get("expr")
        if is_all and any(is_mixed(sql_type) for _, sql_type in columns):
            literals = (position["literal"] | {"text": str(number + 1)} for number in range(len(columns)))
            modifier["orders"] = [first | {"expression": position | {"literal": literal}} for literal in literals]
        elif is_all:
            return
        for order in modifier["orders"]:
            index = _output_index(order["expression"], [name for name, _ in columns], scope.select)
            if index is None:
                self._visit(order, scope)
            elif is_mixed(columns[index][1]):
                order["expression"] = self._syntax.call("mixed_key", self._output(index, columns[index][0], scope))
            elif not is_all and holds_mixed(columns[index][1]):
                raise nested_mixed_error(columns[index][0])
            if scope.select["aggregate_handling"] == "FORCE_AGGREGATES":
                self._allow_after_group_by_all(order, modifier, scope)

    def _allow_after_group_by_all(self, order: Node, modifier: Node, scope: Scope) -> None:
        """After GROUP BY ALL, DuckDB sorts by a group's column but not by an expression of that column."""
        is_converted = order["expression"].get("function_name") == "mixed_key"
        if is_converted and not scope.columns_beside(scope.select | {"modifiers": [modifier | {"orders": [order]}]}):
            order["expression"] = self._syntax.call("any_value", order["expression"])

    def _output(self, index: int, name: str, scope: Scope) -> Node:
        """An expression for a column of the result. Inside an expression, a table's column hides an alias."""
        items: list[Node] = scope.select["select_list"]
        named = [item for item in items if item["alias"] == name]
        reference = self._syntax.column(name)
        if named and not scope.table_types(reference):
            return reference
        if not any(item["class"] == "STAR" for item in items):
            return items[index]
        return named[0] if named else reference

    def _visit(self, part: Any, scope: Scope) -> None:
        match part:
            case list():
                for member in part:
                    self._visit(member, scope)
            case {"cte_map": _}:
                self._query(part, scope)
            case {"class": "COLUMN_REF"}:
                self._match_spelling(part, scope)
            case {"null_order": _, "expression": key}:
                self._visit(key, scope)
                convert_sort_key(key, scope)
            case dict():
                self._visit(list(part.values()), scope)
                convert_operands(part, scope)

    def _match_spelling(self, reference: Node, scope: Scope) -> None:
        """SQL ignores case. Where the records have both `Host` and `host`, each name must mean its own key."""
        path = reference["column_names"]
        for index, name in enumerate(path[:2]):  # the name may follow a table's name
            spellings = [field for field in self._fields if field.key.lower() == name.lower()]
            for field in sorted(spellings, key=lambda field: field.key != name):
                renamed = reference | {"column_names": [*path[:index], field.column, *path[index + 1 :]]}
                if field.key == field.column == name:
                    return
                if field.key == field.column or not scope.table_types(renamed):
                    continue
                if field.key != name:
                    keys = " and ".join(sorted({f'"{field.key}"' for field in spellings}))
                    raise InvalidInput(f'"{name}" is ambiguous: the records have {keys}. Spell it as one of them.')
                reference.update(renamed)
                return


def _output_index(key: Node, names: list[str], select: Node) -> int | None:
    """The column of the result that an ORDER BY key stands for, if the key is a position or an alias."""
    match key:
        case {"literal": {"kind": "INTEGER", "text": position}} | {"class": "POSITIONAL_REFERENCE", "index": position}:
            return int(position) - 1 if 0 < int(position) <= len(names) else None
        case {"column_names": [name]} if any(item["alias"].lower() == name.lower() for item in select["select_list"]):
            matches = [index for index, output in enumerate(names) if output.lower() == name.lower()]
            return min(matches, key=lambda index: names[index] != name, default=None)
    return None


def _has_unnamed_columns(node: Node) -> bool:
    """Whether a column can be reached without its name, as by `*`."""
    return bool(_UNNAMED_COLUMNS.search(json.dumps(node)))
