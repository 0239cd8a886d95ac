from tailrace.stream.spark.blocks import Parcel, Report
from tailrace.stream.spark.drafts import Drafts


def test_an_executor_that_cannot_see_the_outputs_disk_sends_its_output_through_spark(tmp_path):
    parcels = [Parcel("0", 0, 0, 0, "in", Report(output=b"{}\n", written=1).pack())]

    assert list(Drafts(tmp_path / "on another machine", is_shortcut=True).write(parcels)) == parcels
