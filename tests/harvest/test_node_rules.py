from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.harvest.placement import exclusion_reason, parse_rule


@settings(max_examples=400)
@given(st.text("+-$/*?[]!()\\{}^|.aAix9", max_size=8), st.text("aA9.-", min_size=1, max_size=3))
def test_any_text_is_refused_as_a_rule_or_decides_the_opposite_way_with_a_minus(pattern, host):
    try:
        plus, minus = parse_rule(f"+{pattern}"), parse_rule(f"-{pattern}")
    except ValueError as error:
        assert str(error)
        return
    is_admitted = exclusion_reason([plus], host, [host]) is None
    assert is_admitted != (exclusion_reason([minus], host, [host]) is None)
    if set(pattern).isdisjoint("/["):
        assert is_admitted == fnmatchcase(host.lower(), pattern.removeprefix("$").lower())


@pytest.mark.parametrize(
    ("rules", "admitted"),
    [
        ([], ["web1", "WEB2", "db1"]),
        (["web*", "-web1"], ["WEB2"]),
        (["-/^web/i"], ["db1"]),
        (["+/b1/", "web"], ["web1", "db1"]),
        (["$gpu"], ["db1"]),
        (["-$gpu"], ["web1", "WEB2"]),
    ],
)
def test_a_node_must_match_a_plus_rule_and_no_minus_rule(rules, admitted):
    nodes = {"web1": [], "WEB2": ["ssd"], "db1": ["ssd", "gpu"]}
    assert [host for host in nodes if not exclusion_reason([*map(parse_rule, rules)], host, nodes[host])] == admitted
