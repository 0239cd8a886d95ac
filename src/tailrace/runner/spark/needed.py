"""Whether a run is for Spark. The embedded engine imports this as it starts, so it imports next to nothing."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tailrace.errors import Problem, Problems

if TYPE_CHECKING:
    from tailrace.spark.target import Conf, Master, Target

_SCHEMES = ("s3://", "s3a://", "hdfs://", "kafka://")


def spark_target(
    master: "Master | None", conf: "Conf", places: Iterable[object], *, verbose: bool = False
) -> "Target | None":
    """Without a master, this refuses what only Spark can do."""
    if master is not None or conf:
        from tailrace.spark.target import choose_target

        return choose_target(master, conf, verbose=verbose)
    urls = [place for place in places if isinstance(place, str) and place.lower().startswith(_SCHEMES)]
    problems = Problems(
        Problem("needs Spark. Add --master URL; local[*] runs it on this machine.", url) for url in urls
    )
    problems.raise_any()
    return None
