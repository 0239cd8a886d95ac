"""Whether a run is for Spark. The embedded engine imports this as it starts, so it imports next to nothing."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tailrace.errors import Problem, Problems
from tailrace.fs import is_url

if TYPE_CHECKING:
    from tailrace.spark.target import Conf, Master, SparkTarget

_ADVICE = "needs Spark. Add --master URL; local[*] runs it on this machine."


def is_topic(text: str) -> bool:
    return text.lower().startswith("kafka://")


def spark_target(
    master: "Master | None", conf: "Conf", inputs: Iterable[str], written: Iterable[object], *, verbose: bool = False
) -> "SparkTarget | None":
    """Without a master, this refuses what only Spark can do."""
    if master is not None or conf:
        from tailrace.spark.target import choose_target

        return choose_target(master, conf, verbose=verbose)
    # No URL is quoted, as it may have a password in it.
    urls = [place for place in written if isinstance(place, str) and is_url(place)]
    problems = Problems(Problem(f"writing to {url.partition(':')[0]}:// {_ADVICE}") for url in urls)
    if any(map(is_topic, inputs)):
        problems.append(Problem(f"a Kafka topic {_ADVICE}"))
    problems.raise_any()
    return None
