"""Spark's shuffle. What it holds is on the executors' disks, can be read again, and is made anew if it is lost.

This calls the Java classes behind `RDD.partitionBy`. That method gathers up to a thousand items into one block,
whatever their size, and can neither read a few places nor read two shuffles side by side.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from pyspark import RDD, SparkContext
from pyspark.serializers import BatchedSerializer, CPickleSerializer, pack_long

Sender = Callable[[int, Iterable[Any]], Iterable[tuple[int, object]]]
"""From a task's number and its input, to items with the place that each goes to."""


@dataclass(frozen=True)
class Shuffle:
    context: SparkContext
    pairs: Any


def shuffle(source: "RDD[Any]", send: Sender, places: int) -> Shuffle:
    sent: Any = source.mapPartitionsWithIndex(partial(_encoded, send))
    sent._bypass_serializer = True
    pairs = _java(source.context, "api.python.PairwiseRDD")(sent._jrdd.rdd()).asJavaPairRDD()
    return Shuffle(source.context, pairs.partitionBy(_java(source.context, "HashPartitioner")(places)))


def items_at(shuffles: Sequence[Shuffle], places: range) -> "RDD[Any]":
    """A partition for each place, with its items in no order. The shuffles have equally many places."""
    context = shuffles[0].context
    values = reduce(lambda one, other: one.union(other), (each.pairs for each in shuffles)).values()
    wanted = getattr(context._jvm, "scala.collection.immutable.Range$Exclusive")(places.start, places.stop, 1).toSet()
    pruned = _java(context, "rdd.PartitionPruningRDD").create(values.rdd(), wanted)
    return RDD(values.wrapRDD(pruned), context, BatchedSerializer(CPickleSerializer()))  # type: ignore[no-untyped-call]


def _encoded(send: Sender, task: int, items: Iterable[Any]) -> Iterator[bytes]:
    for place, item in send(task, items):
        yield pack_long(place)  # type: ignore[no-untyped-call]
        yield pickle.dumps([item], pickle.HIGHEST_PROTOCOL)


def _java(context: SparkContext, name: str) -> Any:
    return getattr(context._jvm, f"org.apache.spark.{name}")
