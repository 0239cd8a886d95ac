"""The daily collection as a competent user would write it in DuckDB.

Declared columns, the catalogue read once for all streams. DuckDB's wheel cannot read Avro, so Polars does.
"""

import argparse
from pathlib import Path

import duckdb
import polars as pl

p = argparse.ArgumentParser()
for option in ("--root", "--date", "--fout"):
    p.add_argument(option, required=True)
p.add_argument("--memory-limit")
a = p.parse_args()
short = f"{a.date[:4]}/{a.date[4:6]}/{a.date[6:]}"
long = f"year={a.date[:4]}/month={int(a.date[4:6])}/day={int(a.date[6:])}"
dbs, logs = f"{a.root}/project/awg/cms/CMS_DBS3_PROD_GLOBAL/current", f"{a.root}/project/monitoring/archive"

con = duckdb.connect(config={"autoinstall_known_extensions": False, "preserve_insertion_order": False})
con.execute("SET enable_progress_bar = false")
if a.memory_limit:
    con.execute("SET memory_limit = ?", [a.memory_limit])
con.execute(f"""CREATE TEMP TABLE files AS SELECT column01 AS file_name, column03 AS id, column08 AS f_size
    FROM read_csv('{dbs}/FILES/part-*', header=false, nullstr='null')""")
con.execute(f"""CREATE TEMP TABLE datasets AS SELECT column00 AS id, split_part(column01, '/', 2) AS primds,
    split_part(column01, '/', 3) AS procds, split_part(column01, '/', 4) AS tier
    FROM read_csv('{dbs}/DATASETS/part-*', header=false, nullstr='null')""")
jm_columns = ["FileName", "SiteName", "WrapWC", "WrapCPU", "StartedRunningTimeStamp", "FinishedTimeStamp"]
jm_files = Path(a.root).glob(f"project/awg/cms/jm-data-popularity/avro-snappy/{long}/*.avro")
con.register("jm", pl.concat(pl.read_avro(f, columns=jm_columns) for f in jm_files).to_arrow())
common = "file_lfn VARCHAR, file_size BIGINT, user_dn VARCHAR, start_time BIGINT, end_time BIGINT, read_bytes BIGINT"
streams = {
    "AAA": f"""SELECT data.file_lfn AS file_name, data.file_size, data.user_dn, data.start_time, data.end_time,
        data.read_bytes, 'xrootd' AS source
        FROM read_ndjson('{logs}/xrootd/raw/gled/{short}/part-*', columns={{data: 'STRUCT({common})'}})""",
    "CMSSW": f"""SELECT replace(data.file_lfn, 'file:', '') AS file_name, data.file_size, data.site_name, data.user_dn,
        data.start_time, data.end_time, data.read_bytes, 'cmssw' AS source
        FROM read_ndjson('{logs}/cmssw_pop/raw/metric/{long}/part-*',
                         columns={{data: 'STRUCT({common}, site_name VARCHAR)'}})""",
    "EOS": f"""SELECT data.path AS file_name, data."sec.info" AS user_dn, 'eos' AS source,
        metadata.timestamp AS start_time, metadata.timestamp AS end_time
        FROM read_ndjson('{logs}/eos-report/logs/cms/{short}/part-*',
            columns={{data: 'STRUCT(path VARCHAR, "sec.info" VARCHAR)', metadata: 'STRUCT(timestamp BIGINT)'}})""",
    "CRAB": """SELECT FileName AS file_name, SiteName AS site_name, TRY_CAST(WrapWC AS DOUBLE) AS wc,
        TRY_CAST(WrapCPU AS DOUBLE) AS cpu, StartedRunningTimeStamp AS start_time, FinishedTimeStamp AS end_time,
        'crab' AS source FROM jm""",
}
for name, query in streams.items():
    Path(a.fout, name, short).mkdir(parents=True, exist_ok=True)
    size = "f_size AS file_size," if name in ("EOS", "CRAB") else ""
    con.execute(f"""COPY (SELECT DISTINCT s.*, {size} primds, procds, tier FROM ({query}) s
        JOIN files USING (file_name) JOIN datasets USING (id)) TO '{a.fout}/{name}/{short}/part-00000.csv' (HEADER)""")
