"""A stream's query as Spark sees it, from its source to the key groups' state."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from pyspark.sql import Column, DataFrame, functions
from pyspark.sql.streaming.state import GroupState

from tailrace.spark.session import Spark
from tailrace.stream.spark.blocks import COLUMNS, LAST, Parcel, in_bundles, to_arrow
from tailrace.stream.spark.drafts import Drafts, delivered
from tailrace.stream.spark.folding import Ending, Group, Kind, fold_group
from tailrace.stream.spark.kafka import Topic
from tailrace.stream.spark.mapping import listed_pieces, map_pieces
from tailrace.stream.spark.state import Saved
from tailrace.stream.spark.task_kernel import Work


def mapped(spark: Spark, work: Work, topic: Topic | None, saved: Saved, drafts: Drafts | None) -> DataFrame:
    """Without a topic, the source is the lists of a folder's files."""
    if topic:
        rows = read_topic(spark, topic).select("partition", "offset", "value", _batch_time())
    else:
        lists = spark.session.readStream.option("cleanSource", "delete").text(_literally(saved.url("lists")))
        rows = lists.repartition(max(spark.context.defaultParallelism, len(work.slots))).select("value", _batch_time())

    def map_task(batches: Iterable[Any]) -> Iterator[Any]:
        parcels = map_pieces(work, topic.pieces(batches, work.options) if topic else listed_pieces(work, batches))
        return to_arrow(parcels) if work.slots else delivered(parcels, drafts)

    return rows.mapInArrow(map_task, COLUMNS)


def folded(spark: Spark, work: Work, shares: DataFrame, kind: Kind, ending: Ending) -> DataFrame:
    def fold_task(key: Any, frames: Iterable[Any], state: GroupState) -> Iterator[Any]:
        import pandas

        group = Group.unpack(state.get[0]) if state.exists else Group(int(key[0]))
        rows = (Parcel(*row) for frame in frames for row in frame[list(Parcel._fields)].itertuples(index=False))
        parcels = (parcel for parcel in rows if parcel.unit != LAST)
        for some in in_bundles(fold_group(work, group, parcels, kind, ending, state.getCurrentProcessingTimeMs())):
            yield pandas.DataFrame(some)
        state.update((group.pack(),))

    groups = shares.union(_wake_calls(spark, work)).groupBy("slot")
    return groups.applyInPandasWithState(fold_task, COLUMNS, "state binary", "append", "NoTimeout")


def read_topic(spark: Spark, topic: Topic) -> DataFrame:
    options = topic.source_options({**dict(spark.context.getConf().getAll()), **spark.target.conf})
    return spark.session.readStream.format("kafka").options(**options).load()


def _wake_calls(spark: Spark, work: Work) -> DataFrame:
    """An empty parcel for each key group at each trigger. After a restart, Spark's timeouts would wait for data."""
    beats = spark.session.readStream.format("rate-micro-batch").options(rowsPerBatch=1, numPartitions=1).load()
    lit = functions.lit
    return beats.select(lit(LAST), lit(0), lit(0), functions.explode(lit(list(work.slots))), lit(""), lit(b""))


def _batch_time() -> Column:
    """Spark logs it with the batch, so a batch that is done again has the same."""
    return functions.unix_millis(functions.current_timestamp())


def _literally(url: str) -> str:
    """Spark takes every path for a pattern."""
    return re.sub(r"[][{}*?\\]", r"\\\g<0>", url)
