"""The daily collection as a competent user would write it in Polars: declared columns, lazy scans, streaming sinks."""

import argparse
from pathlib import Path

import polars as pl

p = argparse.ArgumentParser()
for option in ("--root", "--date", "--fout"):
    p.add_argument(option, required=True)
p.add_argument("--together", action="store_true", help="run the four sinks as one query")
a = p.parse_args()
short = f"{a.date[:4]}/{a.date[4:6]}/{a.date[6:]}"
long = f"year={a.date[:4]}/month={int(a.date[4:6])}/day={int(a.date[6:])}"
dbs, logs = f"{a.root}/project/awg/cms/CMS_DBS3_PROD_GLOBAL/current", f"{a.root}/project/monitoring/archive"
TEXT, INT = pl.String, pl.Int64


def table(name):
    return pl.scan_csv(f"{dbs}/{name}/part-*", has_header=False, null_values="null")


def stream(path, **parts):
    return pl.scan_ndjson(f"{logs}/{path}/part-*", schema={k: pl.Struct(v) for k, v in parts.items()}).unnest(*parts)


files = table("FILES").select(file_name=pl.nth(1), id=pl.nth(3), f_size=pl.nth(8)).collect(engine="streaming").lazy()
piece = pl.nth(1).str.split("/").list.get
datasets = table("DATASETS").select(id=pl.nth(0), primds=piece(1), procds=piece(2), tier=piece(3)).collect().lazy()
times = {"user_dn": TEXT, "start_time": INT, "end_time": INT, "read_bytes": INT}
jm_columns = ["FileName", "SiteName", "WrapWC", "WrapCPU", "StartedRunningTimeStamp", "FinishedTimeStamp"]
jm_files = Path(a.root).glob(f"project/awg/cms/jm-data-popularity/avro-snappy/{long}/*.avro")
streams = {
    "AAA": stream(f"xrootd/raw/gled/{short}", data={"file_lfn": TEXT, "file_size": INT, **times})
    .rename({"file_lfn": "file_name"})
    .with_columns(source=pl.lit("xrootd")),
    "CMSSW": stream(
        f"cmssw_pop/raw/metric/{long}", data={"file_lfn": TEXT, "file_size": INT, "site_name": TEXT, **times}
    )
    .rename({"file_lfn": "file_name"})
    .with_columns(pl.col("file_name").str.replace_all("file:", "", literal=True), source=pl.lit("cmssw")),
    "EOS": stream(
        f"eos-report/logs/cms/{short}", data={"path": TEXT, "sec.info": TEXT}, metadata={"timestamp": INT}
    ).select(file_name="path", user_dn="sec.info", source=pl.lit("eos"), start_time="timestamp", end_time="timestamp"),
    "CRAB": pl.concat(pl.read_avro(f, columns=jm_columns) for f in jm_files)
    .lazy()
    .select(
        file_name="FileName",
        site_name="SiteName",
        wc=pl.col("WrapWC").cast(pl.Float64, strict=False),
        cpu=pl.col("WrapCPU").cast(pl.Float64, strict=False),
        start_time="StartedRunningTimeStamp",
        end_time="FinishedTimeStamp",
        source=pl.lit("crab"),
    ),
}
sinks = []
for name, rows in streams.items():
    frame = rows.join(files, on="file_name").join(datasets, on="id").drop("id")
    frame = frame.rename({"f_size": "file_size"}) if name in ("EOS", "CRAB") else frame.drop("f_size")
    sinks.append(frame.unique().sink_csv(f"{a.fout}/{name}/{short}/part-00000.csv", mkdir=True, lazy=True))
for group in [sinks] if a.together else [[s] for s in sinks]:
    pl.collect_all(group, engine="streaming")
