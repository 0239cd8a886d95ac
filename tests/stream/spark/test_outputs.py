import io
from contextlib import ExitStack

import pytest

from tailrace.stream.spark.blocks import Report
from tailrace.stream.spark.job import Folder, Places
from tailrace.stream.spark.outputs import Outputs
from tailrace.stream.spark.state import LEDGER, Ledger, open_saved


@pytest.mark.parametrize("is_folder", [False, True])
def test_an_output_keeps_its_results_when_a_run_between_wrote_elsewhere(tmp_path, is_folder):
    out = tmp_path / "out"
    usual = Folder("out", out) if is_folder else out
    for batch, output in enumerate([usual, io.BytesIO(), usual]):
        with ExitStack() as stack:
            saved = stack.enter_context(open_saved(tmp_path / "state", reset=False))
            outputs = Outputs(stack, Places([], output, io.BytesIO(), None), print)
            outputs.go_on_from(saved.read(LEDGER, Ledger) or Ledger("in", []), saved)
            if outputs.drafts:
                (outputs.drafts.folder / "draft").write_text(f"{batch}\n")
            outputs.write([Report(draft="draft")], batch)

    assert "".join(path.read_text() for path in (sorted(out.iterdir()) if is_folder else [out])) == "0\n2\n"
