"""The logic of CMSSpark's data_collection.py on today's PySpark, step for step.

As there: AAA's schema is inferred file by file, EOS's from a 10% sample, CMSSW's is declared; each stream is joined to
the CSV catalogue on its own, made distinct, persisted and written. Two changes: AAA skips the round trip through Python
rows (which favours this peer), and Avro is decoded in mapInArrow by Polars, since pip's PySpark has neither spark-avro
nor the examples jar that the original needs.
"""

import argparse
import functools
from pathlib import Path

from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession

p = argparse.ArgumentParser()
for option in ("--root", "--date", "--fout"):
    p.add_argument(option, required=True)
p.add_argument("--master", default="local[2]")
a = p.parse_args()
root = Path(a.root).resolve()
short = f"{a.date[:4]}/{a.date[4:6]}/{a.date[6:]}"
long = f"year={a.date[:4]}/month={int(a.date[4:6])}/day={int(a.date[6:])}"
dbs, logs = f"{root}/project/awg/cms/CMS_DBS3_PROD_GLOBAL/current", f"{root}/project/monitoring/archive"
spark = (
    SparkSession.builder.master(a.master)
    .config("spark.driver.memory", "4g")
    .config("spark.ui.enabled", "false")
    .config("spark.ui.showConsoleProgress", "false")
    .config("spark.driver.bindAddress", "127.0.0.1")
    .config("spark.driver.host", "127.0.0.1")
    .getOrCreate()
)
spark.sparkContext.setLogLevel("ERROR")


def parts(folder):
    return sorted(map(str, Path(folder).glob("part*")))


def union(folder, read):
    return functools.reduce(DataFrame.unionAll, map(read, parts(folder)))


def table(name, width, known):
    schema = ", ".join(known.get(i, f"{name}_{i} string") for i in range(width))
    return union(f"{dbs}/{name}", lambda f: spark.read.csv(f, schema=schema, nullValue="null"))


def decode_avro(batches):
    import io

    import polars as pl

    columns = ["FileName", "SiteName", "StartedRunningTimeStamp", "FinishedTimeStamp", "WrapWC", "WrapCPU"]
    for batch in batches:
        for content in batch["content"]:
            got = pl.read_avro(io.BytesIO(content.as_py()), columns=columns).select(columns)
            yield from got.to_arrow().cast(_arrow_schema(columns)).to_batches()


def _arrow_schema(columns):
    import pyarrow as pa

    return pa.schema((c, pa.int64() if c.endswith("Stamp") else pa.string()) for c in columns)


fdf = table("FILES", 17, {1: "file_name string", 3: "id long", 8: "f_size double"})
ddf = table("DATASETS", 16, {0: "id long", 1: "dataset string"})
streams = {
    "AAA": lambda: (
        union(f"{logs}/xrootd/raw/gled/{short}", spark.read.json)
        .select("data.*")
        .selectExpr(
            "file_lfn AS file_name",
            "file_size",
            "user_dn",
            "start_time",
            "end_time",
            "read_bytes",
            "'xrootd' AS source",
        )
    ),
    "CMSSW": lambda: (
        spark.read.json(
            f"{logs}/cmssw_pop/raw/metric/{long}",
            schema="data struct<file_lfn string, file_size long, site_name string,"
            " user_dn string, start_time long, end_time long, read_bytes long>",
        )
        .select("data.*")
        .selectExpr(
            "regexp_replace(file_lfn, 'file:', '') AS file_name",
            "file_size",
            "site_name",
            "user_dn",
            "start_time",
            "end_time",
            "read_bytes",
            "'cmssw' AS source",
        )
    ),
    "EOS": lambda: spark.read.json(parts(f"{logs}/eos-report/logs/cms/{short}"), samplingRatio=0.1).selectExpr(
        "data.path AS file_name",
        "data.`sec.info` AS user_dn",
        "'eos' AS source",
        "metadata.timestamp AS start_time",
        "metadata.timestamp AS end_time",
    ),
    "CRAB": lambda: (
        spark.read.format("binaryFile")
        .load(f"{root}/project/awg/cms/jm-data-popularity/avro-snappy/{long}")
        .select("content")
        .mapInArrow(
            decode_avro,
            "FileName string, SiteName string, StartedRunningTimeStamp long,"
            " FinishedTimeStamp long, WrapWC string, WrapCPU string",
        )
        .selectExpr(
            "FileName AS file_name",
            "SiteName AS site_name",
            "try_cast(WrapWC AS double) AS wc",
            "try_cast(WrapCPU AS double) AS cpu",
            "StartedRunningTimeStamp AS start_time",
            "FinishedTimeStamp AS end_time",
            "'crab' AS source",
        )
    ),
}
for name, read in streams.items():
    frame = read()
    columns = frame.columns + (["f_size AS file_size"] if name in ("EOS", "CRAB") else [])
    result = ddf.join(fdf, "id").join(frame, "file_name").selectExpr(*columns, "dataset").distinct()
    result.persist(StorageLevel.MEMORY_AND_DISK)
    pieces = [f"split(dataset, '/')[{i}] AS {c}" for i, c in enumerate(["primds", "procds", "tier"], 1)]
    result.selectExpr("*", *pieces).drop("dataset").write.csv(f"{a.fout}/{name}/{short}", header=True, mode="overwrite")
spark.stop()
