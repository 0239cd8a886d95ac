from fnmatch import fnmatchcase

from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.harvest.placement import parse_rule, refusal


@settings(max_examples=400)
@given(st.text("+-$/*?[]!()\\{}^|.aAix9", max_size=8), st.text("aA9.-", min_size=1, max_size=3))
def test_any_text_is_refused_as_a_rule_or_decides_the_opposite_way_with_a_minus(pattern, host):
    try:
        plus, minus = parse_rule(f"+{pattern}"), parse_rule(f"-{pattern}")
    except ValueError as error:
        assert str(error)
        return
    is_admitted = refusal([plus], host, [host]) is None
    assert is_admitted != (refusal([minus], host, [host]) is None)
    if set(pattern).isdisjoint("/["):
        assert is_admitted == fnmatchcase(host.lower(), pattern.removeprefix("$").lower())
