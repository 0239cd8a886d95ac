import msgspec
import pytest

from tailrace.errors import InvalidInput, TailraceError
from tailrace.fs.state_file import StateFormat


class Offsets(msgspec.Struct):
    offset: int
    version: int = 2


OFFSETS = StateFormat(Offsets, version=2, version_key="version", remedy="Start again.", error=InvalidInput)


def test_state_is_absent_until_it_is_written_and_then_reads_back(tmp_path):
    assert OFFSETS.read(tmp_path / "state.json") is None
    OFFSETS.write(tmp_path / "state.json", Offsets(7))
    assert OFFSETS.read(tmp_path / "state.json") == Offsets(7)


@pytest.mark.parametrize("data", [b'{"offset": 7}', b'{"offset": 7, "version": 1}'])
def test_older_versions_open(data):
    assert OFFSETS.decode(data, "state.json").offset == 7


def test_a_newer_version_asks_for_an_upgrade_even_if_its_fields_have_changed():
    with pytest.raises(TailraceError, match=r"^state.json: its format version is 3. Upgrade Tailrace"):
        OFFSETS.decode(b'{"offset": [7], "version": 3}', "state.json")


@pytest.mark.parametrize("data", [b"", b'{"offset": 7', b"[]", b"{}", b'{"version": "2"}', b'{"\xff": 1}'])
def test_damage_is_reported_with_the_file_and_the_remedy(data):
    with pytest.raises(InvalidInput, match=r"^state.json: the file is damaged \(.+\). Start again.$"):
        OFFSETS.decode(data, "state.json")
