"""What a glob matches, and which input files a path stands for."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.errors import TailraceError
from tailrace.fs.find import MissingInput, find_files
from tailrace.fs.glob import Glob, may_overlap, scan_remote

NAMES = [f"{folder}{name}" for folder in ("", "a/", "a/a/", "c/a/", ".d/") for name in ("b.log", "c1.gz", ".e", "*")]
PATTERNS = [
    *("*", "*/*.log", "**", "**/*.gz", "a/**/b.log", "**/a/**/.*", ".*/?.log", "*/none", "b.log/*", "[ac]/*/[!b]*"),
    *("[^b]*", "c[[:digit:]].gz", "{a,c/a}/b.log", "{b,c{0..3}}.*", "{,a/}*.{log,gz}", "@(a|c)/**/+([a-z]).log"),
    *("!(*.log)", "a/?(b).log", "*(a)/b.log", r"a/\*", r"\b.log"),
]


def create(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def found(root, *patterns):
    return [str(file.path.relative_to(root)) for file in find_files(patterns, root)]


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("glob") / "[x]{y,z}"
    create(root, NAMES)
    return root


def matched_by_bash(root, pattern):
    if not shutil.which("bash"):
        pytest.skip("bash is not installed")
    command = ["bash", "-O", "extglob", "-O", "globstar", "-c", f"printf '%s\\n' {pattern}"]
    return set(NAMES) & set(subprocess.check_output(command, cwd=root, text=True).splitlines())


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_glob_finds_and_matches_the_files_that_bash_does(tree, pattern):
    glob, files = Glob(Path(pattern), tree), {tree / name for name in NAMES}
    expected = {tree / name for name in matched_by_bash(tree, pattern)}
    assert files & set(glob.scan().paths) == set(filter(glob.matches, files)) == expected


@pytest.mark.slow
def test_a_remote_glob_finds_the_files_that_bash_does(remote, tree):
    root = remote / tree.name
    for name in NAMES:
        (root / name).write_bytes(b"")
    for pattern in PATTERNS:
        files = [entry.path for entry in scan_remote(root / pattern, root.key) if not entry.is_folder]
        assert sorted(files) == sorted(root / name for name in matched_by_bash(tree, pattern)), pattern


@given(pattern=st.text("ab*?[]!^-\\./{},@(|)", min_size=1, max_size=8))
def test_any_text_is_a_glob_that_matches_what_it_finds(tree, pattern):
    glob, files = Glob(Path(f"a{pattern}".replace("..", ".")), tree), {tree / name for name in NAMES}
    assert files & set(glob.scan().paths) == set(filter(glob.matches, files))


@pytest.mark.parametrize("name", ["app[1].log", "{a,b}.log", "a\\b.log", "@(a).log", "x[1]/{a,b}/c.log"])
def test_a_name_with_glob_characters_matches_itself(tmp_path, name):
    create(tmp_path, [name])
    glob = Glob(Path(name), tmp_path)
    assert glob.scan().paths == [tmp_path / name]
    assert glob.matches(tmp_path / name)


def test_an_input_that_exists_as_it_is_spelled_is_not_a_glob(tmp_path):
    create(tmp_path, ["app[1].log", "app1.log"])
    assert found(tmp_path, "app[1].log") == ["app[1].log"]


@pytest.mark.parametrize(
    ("pattern", "message"), [("logs/{..,a}/*", r'produce "\.\."'), ("logs/.{.,}/*", "produce"), ("{1..2000}", "1,000")]
)
def test_braces_that_hide_a_parent_folder_or_give_too_much_are_refused(pattern, message):
    with pytest.raises(TailraceError, match=message):
        Glob(Path(pattern))


@pytest.mark.parametrize("pattern", ["logs", "logs/**", "logs/**/*.log"])
def test_a_loop_of_links_gives_each_file_once(tmp_path, pattern):
    create(tmp_path, ["logs/a.log"])
    for name in ("here", "again"):
        (tmp_path / "logs" / name).symlink_to(".")
    assert [file.target for file in find_files([pattern], tmp_path)] == [os.path.realpath(tmp_path / "logs/a.log")]


def test_an_unreadable_folder_is_an_error_and_not_a_missing_input(tmp_path):
    create(tmp_path, ["open/a.log"])
    (tmp_path / "closed").symlink_to("closed")  # unlike a folder's mode, this stops root too
    with pytest.raises(TailraceError, match="closed cannot be read: Too many levels"):
        find_files(["{open,closed}/*.log"], tmp_path)


def test_files_that_are_not_data_are_found_only_when_spelled_out(tmp_path):
    create(tmp_path, ["_old/a.log", "new/a.log", "new/_SUCCESS", "new/b.tmp"])
    assert found(tmp_path, "none", "*/*") == ["new/a.log"]
    assert found(tmp_path, "{_old,new}/*.{log,tmp}") == ["_old/a.log", "new/a.log", "new/b.tmp"]
    with pytest.raises(MissingInput):
        find_files(["{x,y}/*"], tmp_path)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("/{in,out}/S/*", True), ("/@(out)", True), ("/**/*.csv", True), ("/{in,out}/T/*", False), ("/in/**", False)],
)
def test_a_pattern_overlaps_a_folder_that_it_could_read_from(pattern, expected):
    assert may_overlap(pattern, "/out/S") == expected
