"""How each kind of expression reads a mixed field.

A mixed field is a JSON column, so its values come back as they were stored. Left alone, DuckDB would compare, match
and sort their JSON text, quotes included. The functions here wrap such operands in the macros of `mixed.sql`, in place.
"""

import re
from copy import deepcopy

from duckdb.sqltypes import DuckDBPyType

from tailrace.errors import InvalidInput
from tailrace.search.syntax import Node, Scope

_KEEPS_JSON = re.compile(
    r"json.*|.*_json|->>?|typeof|hash|count|approx_count_distinct|mode|histogram|first|last|any_value|arbitrary"
    r"|(first|last|nth)_value|list|array_agg|unnest|unlist|row|struct_.*|(list|array)_(extract|slice)"
)
_MEASURES_LIST = re.compile(r"len|length|array_length|flatten|generate_subscripts")
_SEARCHES_LIST = re.compile(r"contains|array_to_string|(list|array)_(contains|has|has_any|has_all|position)")
_NUMERIC = re.compile(r"median|.*quantile.*|greatest|least")
"""Functions that would also take text, and then go by the alphabet."""
_PICKS_BY_KEY = re.compile(r"arg_?(min|max)(_null)?|(min|max)_by")
_NUMBER_TYPE = re.compile(r"u?(tiny|small|big|huge)int|u?integer|bignum|float|double|decimal")
_EQUALITY = re.compile(r"COMPARE_(NOT_?)?(EQUAL|IN|DISTINCT_FROM)")


def is_mixed(sql_type: DuckDBPyType) -> bool:
    return str(sql_type) == "JSON"


def holds_mixed(sql_type: DuckDBPyType) -> bool:
    if sql_type.id in ("list", "struct", "tuple"):
        return any(holds_mixed(inner) for _, inner in sql_type.children)  # type: ignore[arg-type]
    return is_mixed(sql_type)


def nested_mixed_error(name: str) -> InvalidInput:
    return InvalidInput(
        f"{name} has values of mixed types inside, so it cannot be used whole here. "
        "Name one of its fields, or take its members with unnest()."
    )


def convert_operands(expression: Node, scope: Scope) -> None:
    """Make one expression read its mixed operands rightly. Its operands' own operands are already converted."""
    match expression:
        case {"class": "COMPARISON", "left": left, "right": right}:
            _compare(expression["type"], [(left, scope), (right, scope)])
        case {"class": "BETWEEN"}:
            _compare(expression["type"], [(expression[part], scope) for part in ("input", "lower", "upper")])
        case {"type": "COMPARE_IN" | "COMPARE_NOT_IN", "children": children}:
            _compare(expression["type"], [(child, scope) for child in children])
        case {"class": "SUBQUERY", "subquery_type": "ANY"}:
            _compare_with_subquery(expression, scope)
        case {"type": "OPERATOR_COALESCE", "children": children}:
            _unify(children, scope)
        case {"class": "CASE", "case_checks": checks}:
            _unify([*(check["then_expr"] for check in checks), expression["else_expr"]], scope)
        case {"class": "CAST", "child": child} if _is_mixed_operand(child, scope):
            if not any(
                is_mixed(target) or target.id in ("list", "struct", "map") for target in scope.types(expression)
            ):
                _wrap(child, "mixed_text", scope)
        case {"class": "COLLATE", "child": child} if _is_mixed_operand(child, scope):
            _wrap(child, "mixed_text", scope)
        case {"type": "ARRAY_SLICE", "children": [whole, *_]} if _is_mixed_operand(whole, scope):
            name = scope.syntax.expression_sql(whole)
            raise InvalidInput(f"{name} has values of mixed types. Slice {name}::TEXT, or {name}::JSON[].")
        case {"class": "FUNCTION" | "WINDOW"}:
            _unchain(expression, scope)
            _convert_arguments(expression, scope)


def convert_sort_key(key: Node, scope: Scope) -> None:
    if _is_mixed_operand(key, scope):
        _wrap(key, "mixed_key", scope)
    else:
        _refuse_nested([key], scope)


def _compare(comparison: str, operands: list[tuple[Node, Scope]]) -> None:
    plain = []
    for operand, scope in operands:
        if not _is_mixed_operand(operand, scope):
            _refuse_nested([operand], scope)
            plain.append((operand, scope))
    if len(plain) == len(operands):
        return
    types = {sql_type.id: operand for operand, scope in plain for sql_type in scope.types(operand)}
    has_json = any(is_mixed(sql_type) for operand, scope in plain for sql_type in scope.types(operand))
    has_number = any(map(_NUMBER_TYPE.fullmatch, types))
    for operand, scope in operands:
        if has_number and not _EQUALITY.fullmatch(comparison):
            _wrap(operand, "mixed_checked", scope, _label(operand, scope))
        if has_number or has_json or not types or "boolean" in types:
            _wrap(operand, "mixed_key", scope)
        elif _is_mixed_operand(operand, scope):
            _wrap(operand, "mixed_text", scope)
            if others := [other for name, other in types.items() if name != "varchar"]:  # such as a time
                _wrap(operand, "cast_to_type", scope, deepcopy(others[0]))


def _compare_with_subquery(expression: Node, scope: Scope) -> None:
    syntax, subquery = scope.syntax, expression["subquery"]
    if len(columns := scope.columns_of(subquery["node"])) != 1:
        _refuse_nested([expression["child"]], scope)
    elif holds_mixed(columns[0][1]) or any(map(holds_mixed, scope.types(expression["child"]))):
        member = syntax.column(columns[0][0])
        subquery["node"] = syntax.select(select_list=[member], from_table=syntax.subquery(subquery["node"]))
        inner = Scope(syntax, subquery["node"], scope)
        _compare(expression["comparison_type"], [(expression["child"], scope), (member, inner)])


def _unify(alternatives: list[Node], scope: Scope) -> None:
    """If one alternative is mixed, so is the result."""
    plain = [operand for operand in alternatives if not _is_mixed_operand(operand, scope)]
    if len(plain) < len(alternatives):
        for operand in plain:
            _wrap(operand, "to_json", scope)


def _unchain(call: Node, scope: Scope) -> None:
    """Turn `v.upper()` into `upper(v)`."""
    *path, function = call["qualified_name"]["path"]
    receiver = scope.syntax.column("") | {"column_names": path}
    if path and any(map(holds_mixed, scope.types(receiver))):
        call["arguments"].insert(0, {"name": "", "expression": receiver})
        _rename(call, function)


def _convert_arguments(call: Node, scope: Scope) -> None:
    name, arguments = call["function_name"].lower(), [argument["expression"] for argument in call["arguments"]]
    if _KEEPS_JSON.fullmatch(name):
        return
    if name in ("list_value", "if", "ifnull", "lag", "lead"):
        _unify({"if": arguments[1:], "lag": arguments[::2], "lead": arguments[::2]}.get(name, arguments), scope)
    elif _PICKS_BY_KEY.fullmatch(name):
        for key in arguments[1:2]:
            convert_sort_key(key, scope)
    elif not (mixed := [argument for argument in arguments if _is_mixed_operand(argument, scope)]):
        _convert_lists(name, arguments, scope)
    elif name in ("min", "max"):
        call["arguments"].insert(1, {"name": "", "expression": scope.syntax.call("mixed_key", arguments[0])})
        _rename(call, f"arg_{name}")
    elif name == "nullif":
        _rename(call, "mixed_nullif")
    else:
        _convert_lists(name, [argument for argument in arguments if argument not in mixed], scope)
        originals = deepcopy(mixed)
        for argument in mixed:
            _wrap(argument, "mixed_text", scope)
        if _NUMERIC.fullmatch(name) or not scope.types(call):  # the function takes no text
            for argument, original in zip(mixed, originals, strict=True):
                argument.update(scope.syntax.call("mixed_number", original, _label(original, scope)))
            if name == "//":  # on a DOUBLE, DuckDB keeps the fraction
                _wrap(call, "trunc", scope)


def _convert_lists(function: str, arguments: list[Node], scope: Scope) -> None:
    if _MEASURES_LIST.fullmatch(function):
        return
    for argument in arguments:
        if _SEARCHES_LIST.fullmatch(function) and list(map(str, scope.types(argument))) == ["JSON[]"]:
            _wrap(argument, "mixed_text_list", scope)
    _refuse_nested(arguments, scope)


def _refuse_nested(operands: list[Node], scope: Scope) -> None:
    for operand in operands:
        if _may_be_mixed(operand) and any(map(holds_mixed, scope.types(operand))):
            raise nested_mixed_error(scope.syntax.expression_sql(operand))


def _is_mixed_operand(operand: Node, scope: Scope) -> bool:
    return _may_be_mixed(operand) and list(map(is_mixed, scope.types(operand))) == [True]


def _may_be_mixed(operand: Node) -> bool:
    """`v::JSON`, `v -> 'a'` and the JSON functions ask for JSON, and keep DuckDB's own rules for that type."""
    return operand["class"] not in ("CONSTANT", "CAST", "LAMBDA") and "json" not in operand.get("function_name", "")


def _label(operand: Node, scope: Scope) -> Node:
    """The operand's name in an error."""
    return scope.syntax.string(scope.syntax.expression_sql(operand))


def _wrap(operand: Node, function: str, scope: Scope, *more: Node) -> None:
    call = scope.syntax.call(function, dict(operand), *more)
    call["alias"] = operand["alias"]
    operand.clear()
    operand.update(call)


def _rename(call: Node, function: str) -> None:
    call.update(function_name=function, qualified_name={"path": [function]}, schema="", catalog="")
