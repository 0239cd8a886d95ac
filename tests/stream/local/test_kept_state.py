"""A `--state` folder of an earlier release opens, and its stream continues. `keep_state.py` wrote the archive."""

from tests.stream.local.keep_state import LOCAL_ARCHIVE, LOCAL_ARGS, extract, orders, run_mounted, window_counts
from tests.support import json_lines, needs_program


@needs_program("bwrap")
def test_open_windows_half_read_files_and_outputs_continue(tmp_path):
    extract(LOCAL_ARCHIVE, tmp_path)
    rest = {
        "a.jsonl": orders("Lyon 09:20")[-9:] + orders("Lyon 10:00") + "{cut\n",
        "b.jsonl": orders("Oslo 09:21")[-9:],
        "c.csv": "Bern,2025-03-03T09:30:00Z\n",
    }
    for name, text in rest.items():
        with (tmp_path / name).open("a") as file:
            file.write(text)

    run_mounted(tmp_path, *LOCAL_ARGS, "--final", status=1)
    run_mounted(tmp_path, *LOCAL_ARGS, "--final", status=0)

    assert window_counts(tmp_path) == [
        (8, "Lyon", 2), (8, "Oslo", 1), (9, "Bern", 4), (9, "Lyon", 3), (9, "Oslo", 2), (9, "Zürich", 1),
        (10, "Lyon", 1)
    ]  # fmt: skip
    rejects = json_lines((tmp_path / "rejects.jsonl").read_text())
    assert [(reject["source"], reject["line"]) for reject in rejects] == [("a.jsonl", 2), ("a.jsonl", 7)]
