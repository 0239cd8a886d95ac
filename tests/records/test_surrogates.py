import pytest

from tests.records.test_reader import records_of


@pytest.mark.parametrize("half", [r"\ud83d", r"\uDE00"])
@pytest.mark.parametrize(("after", "text"), [("", ""), (r"\ud83d\ude00", "😀"), (r" \\ud83d", r" \ud83d")])
def test_half_a_character_costs_only_itself(half, after, text):
    assert records_of(f'{{"s":"cut {half}{after}"}}\n'.encode()) == [{"s": f"cut \ufffd{text}"}]
