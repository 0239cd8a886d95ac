"""The driver's writer and the executors' staging, with no Spark."""

import io
from contextlib import ExitStack

import pytest

from tailrace import InvalidInput
from tailrace.stream.spark.blocks import BlockPayload, StreamBlock
from tailrace.stream.spark.job import JobLocations, NamedFolder
from tailrace.stream.spark.outputs import BatchWriter
from tailrace.stream.spark.staging import StagingArea
from tailrace.stream.spark.state import Ledger, open_state_folder


@pytest.fixture(params=["file", "folder"])
def output(request, tmp_path):
    return tmp_path / "out" if request.param == "file" else NamedFolder("out", tmp_path / "out")


def run(folder, output, batch, text):
    """One run of the driver, which writes one micro-batch."""
    with ExitStack() as stack:
        state = stack.enter_context(open_state_folder(folder / "state", reset=False))
        writer = BatchWriter(stack, JobLocations([], output, io.BytesIO(), None), print)
        writer.resume(state.read_ledger() or Ledger("in", []), state)
        if writer.staging:
            (writer.staging.folder / "staged").write_text(text)
        writer.write([BlockPayload(staged_file="staged")], batch)


def content(path):
    return "".join(file.read_text() for file in (sorted(path.iterdir()) if path.is_dir() else [path]))


def test_an_output_keeps_its_results_when_a_run_between_wrote_elsewhere(tmp_path, output):
    for batch, target in enumerate([output, io.BytesIO(), output]):
        run(tmp_path, target, batch, f"{batch}\n")

    assert content(tmp_path / "out") == "0\n2\n"


def test_a_retried_batch_replaces_its_first_attempt(tmp_path, output):
    for batch, text in (0, "committed\n"), (1, "a longer first attempt\n"), (1, "retry\n"):
        run(tmp_path, output, batch, text)

    assert content(tmp_path / "out") == "committed\nretry\n"


def test_a_shortened_file_is_appended_to_after_a_commit_and_refused_for_a_retry(tmp_path):
    out = tmp_path / "out"
    run(tmp_path, out, 0, "zero\n")
    run(tmp_path, out, 1, "one\n")
    out.write_text("")

    with pytest.raises(InvalidInput, match="shorter than the interrupted run left it"):
        run(tmp_path, out, 1, "one\n")
    run(tmp_path, out, 2, "two\n")

    assert content(out) == "two\n"


def test_an_executor_that_cannot_see_the_outputs_disk_sends_its_output_through_spark(tmp_path):
    blocks = [StreamBlock("0", 0, 0, 0, "in", BlockPayload(output=b"{}\n", written=1).serialize())]

    assert list(StagingArea(tmp_path / "on another machine", is_optional=True).write(blocks)) == blocks
