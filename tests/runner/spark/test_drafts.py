from tailrace.runner.spark.drafts import Drafts
from tailrace.runner.spark.parcels import Parcel, Report


def test_an_executor_that_cannot_see_the_outputs_disk_sends_its_output_through_spark(tmp_path):
    parcels = [Parcel("0", 0, 0, 0, "in", Report(output=b"{}\n", written=1).pack())]

    assert list(Drafts(tmp_path / "on another machine", is_shortcut=True).write(parcels)) == parcels
